"""The task that answers `questions`."""
