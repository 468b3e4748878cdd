"""Erase and merge users, and hide items."""
