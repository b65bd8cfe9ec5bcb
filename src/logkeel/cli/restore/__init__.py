"""The `restore` commands, and how their plans are printed."""
