"""The `metadata` log: what changes between polls of the brokers."""
