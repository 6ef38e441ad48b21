"""Request and response types, errors, and strict decoding."""
