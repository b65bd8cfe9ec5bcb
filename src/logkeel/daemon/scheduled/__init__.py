"""Verification and pruning, as the daemon runs them."""
