"""The console: pages that need no build step, and the endpoints that they call."""
