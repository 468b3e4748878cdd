"""Write events, items, users and links to the graph, from bulk sources or from live calls."""
