"""Notices without labels that traffic no longer resembles the rows that a head was fitted on."""
