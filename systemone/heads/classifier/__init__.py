"""Trained heads: probabilities from a state's embedding, with no language model."""
