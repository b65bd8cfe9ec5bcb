"""The pre-start step of one Kafka node."""
