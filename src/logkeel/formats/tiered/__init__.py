"""The objects of tiered-storage plugins."""
