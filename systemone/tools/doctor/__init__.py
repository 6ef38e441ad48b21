"""What `systemone doctor` finds out about a machine and a model, without loading either."""
