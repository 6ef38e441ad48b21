"""Turns a dataclass or a Pydantic model into a request, and the reply into an instance."""
