"""Neural collaborative filtering: networks that treat a history as a set of items."""
