"""What can be known of a start before the model is downloaded. `doctor` reports all of it."""
