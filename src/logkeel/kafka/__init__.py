"""Connections to brokers and controllers, routing and requests."""
