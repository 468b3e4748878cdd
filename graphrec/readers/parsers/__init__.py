"""Parsers that convert a column of cells to ids, numbers, times or dates."""
