"""Bundles: a model, its sums and its recorded answers, in one folder that needs no network."""
