"""Requests to the KRaft quorum."""
