"""Committing consumer groups' offsets back."""
