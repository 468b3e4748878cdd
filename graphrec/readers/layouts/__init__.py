"""Rearrange the layouts of real exports into flat rows: nested records, continuation rows and lists in cells."""
