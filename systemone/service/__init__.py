"""The loaded models, and the service that routes requests to them."""
