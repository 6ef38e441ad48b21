"""Recorded decisions, their labels, and the audit of certified error rates."""
