"""The names and bytes of stored objects."""
