"""Logs, metrics, feedback and drift."""
