"""Text and images become the tokens that an engine takes."""
