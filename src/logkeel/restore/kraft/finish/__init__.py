"""Once the restored cluster runs: releasing held partitions, and checking it."""
