"""Batch framing and on-disk files of Kafka and Redpanda. No I/O."""
