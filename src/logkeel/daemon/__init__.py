"""Wiring, task supervision, HTTP endpoints, metrics and systemd notification."""
