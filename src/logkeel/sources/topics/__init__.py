"""Kafka topics as a source: finding them, sharing them among replicas, and reading their batches."""
