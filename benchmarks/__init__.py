"""Figures beside their baselines, on real Kafka and MinIO. docs/internals/performance.md has the results."""
