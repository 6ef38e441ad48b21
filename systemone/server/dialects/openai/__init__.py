"""OpenAI's `POST /v1/decisions`."""
