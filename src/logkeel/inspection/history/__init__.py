"""What changed, and when, in each kind of log."""
