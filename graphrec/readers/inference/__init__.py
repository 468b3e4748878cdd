"""Infer the roles of columns from their values and the words of their names, after the exact names are matched."""
