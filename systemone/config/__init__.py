"""Settings, the model catalog, and atomic and versioned files."""
