"""Administration: server control, backup, status and rollback."""
