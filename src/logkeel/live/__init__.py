"""The state of a running cluster, as its brokers tell it."""
