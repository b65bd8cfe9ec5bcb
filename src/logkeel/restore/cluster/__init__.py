"""Rebuilding every node of a Kafka cluster from its backup, tiered storage included."""
