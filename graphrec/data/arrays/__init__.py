"""Array helpers with no knowledge of users or items: ragged arrays, and sparse and dense products."""
