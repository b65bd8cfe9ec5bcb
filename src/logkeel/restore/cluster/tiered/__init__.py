"""Bringing remote segments back into a rebuilt cluster."""
