"""Which topics should have a fresh backup, and which of them have none."""
