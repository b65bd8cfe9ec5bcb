"""Where committed batches come from."""
