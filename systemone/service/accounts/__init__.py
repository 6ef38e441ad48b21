"""Accounts, with their keys, credits, rate limits, stored replies and usage."""
