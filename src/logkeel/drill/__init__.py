"""A rehearsed restore: into a scratch directory, and on request into a Kafka that can reach nobody."""
