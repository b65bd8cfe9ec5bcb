"""Kafka's batches, and the files in its log directories."""
