"""From a point that an operator names to the state, or the records, at that point."""
