"""`repeat-ranker`: ranks history items together with new items, for the next basket or a target event type."""
