"""Connections: dialling, logging in, and exchanging messages."""
