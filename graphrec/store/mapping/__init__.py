"""Access to a user's own graph, such as `(:Customer)-[:BOUGHT]->(:Product)`."""
