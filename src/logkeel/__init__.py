"""Continuous backup and restore of the control plane of a Kafka or Redpanda cluster."""

__version__ = "0.2.0"
