"""batch, bench, doctor and selftest."""
