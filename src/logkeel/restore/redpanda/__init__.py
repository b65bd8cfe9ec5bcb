"""Writing a Redpanda node's controller files."""
