"""Producing a backed-up topic into a running cluster."""
