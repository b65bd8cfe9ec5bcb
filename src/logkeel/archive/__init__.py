"""How a log is kept in a store. Knows nothing of Kafka or Redpanda."""
