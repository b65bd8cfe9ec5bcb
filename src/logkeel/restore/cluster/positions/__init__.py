"""Keeping the positions of groups, connectors and applications from being ahead of what returns."""
