"""A read-only page on a backup: what it holds, what changed, and what to run."""
