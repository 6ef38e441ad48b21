"""Measuring a server: how well it answers, and how fast."""
