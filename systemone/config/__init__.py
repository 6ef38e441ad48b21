"""Settings, the model catalog, and the limits that follow from both."""
