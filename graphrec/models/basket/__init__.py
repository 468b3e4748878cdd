"""Next-basket models, which rank the items that a user has already chosen."""
