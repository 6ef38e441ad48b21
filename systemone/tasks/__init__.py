"""A task turns one kind of request into engine work, and assembles the response."""
