"""States and their changes, as JSON and as sentences."""
