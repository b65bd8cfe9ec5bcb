"""Writing a log out as files."""
