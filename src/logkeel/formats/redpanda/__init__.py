"""Redpanda's batches and files."""
