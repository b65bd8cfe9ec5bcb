"""Keeping an encrypted backup encrypted."""
