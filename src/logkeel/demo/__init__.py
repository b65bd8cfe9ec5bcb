"""The real daemon, following a recorded controller log into a directory."""
