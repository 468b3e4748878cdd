"""Sync a user's own graph into graphrec's, and write results back to it."""
