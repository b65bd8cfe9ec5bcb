"""Listing a backup's timelines, and reading them back with every check."""
