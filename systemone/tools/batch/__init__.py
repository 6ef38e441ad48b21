"""Answers every row of a table, and resumes after an interruption."""
