"""The remote engine: a model that another program serves through the OpenAI API."""
