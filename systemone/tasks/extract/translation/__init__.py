"""Rewrites a state's numbers and dates into the English and the digits that the rules read."""
