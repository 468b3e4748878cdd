"""Explanations: score attribution, short reasons, and the status of an item in a list."""
