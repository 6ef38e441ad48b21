"""Finds the numbers, durations, dates and times in English text, and works out their values."""
