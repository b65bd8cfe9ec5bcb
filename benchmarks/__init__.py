"""Figures beside their baselines, on real Kafka and MinIO. docs/performance.md has the results."""
