"""Times, lists in messages, progress bars, staged files, tasks and back-off. Knows nothing of backups."""
