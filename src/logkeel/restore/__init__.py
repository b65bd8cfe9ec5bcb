"""Restore plans, and the code that carries them out."""
