"""Restoring KRaft controllers: backup and salvage, replayed to a cut, edited, and folded far ahead."""
