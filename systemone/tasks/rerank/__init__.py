"""The task that ranks `documents` for a query."""
