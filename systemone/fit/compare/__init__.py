"""Ranks several models on one labelled table, by accuracy, with their latency and memory."""
