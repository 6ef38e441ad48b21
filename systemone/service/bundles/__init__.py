"""Bundles: a model, its checksums and recorded answers in one folder, for offline serving."""
