"""Whether a backup is sound, whole and recent."""
