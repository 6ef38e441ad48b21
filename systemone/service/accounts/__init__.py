"""Accounts, their keys and credits, and stored replies, in one SQLite file."""
