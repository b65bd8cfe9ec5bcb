"""Changing a running cluster through its brokers: `undo` and `restore metadata`."""
