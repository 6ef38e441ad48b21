"""`systemone train`: from a table of labelled rows to a classifier."""
