"""The event log and the catalog as integer arrays, and the structures derived from them."""
