"""Reading a backup: status, state at a point, history, export and verification."""
