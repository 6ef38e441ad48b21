"""A PDF as a state: read on the caller's side, and asked about one page at a time."""
