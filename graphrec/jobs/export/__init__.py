"""Export recommendations, vectors, neighbors, events and the graph."""
