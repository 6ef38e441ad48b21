"""A head turns an engine's output into probabilities."""
