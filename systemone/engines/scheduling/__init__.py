"""Admission control, and the order in which requests reach an engine."""
