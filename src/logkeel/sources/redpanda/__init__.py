"""Redpanda's controller log, read from a node's files as far as its admin API calls them committed."""
