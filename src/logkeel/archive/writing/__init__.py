"""From a source's committed batches to durable objects."""
