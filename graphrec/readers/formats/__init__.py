"""File formats and in-memory sources, each opened as a `RowSource` that yields batches of rows."""
