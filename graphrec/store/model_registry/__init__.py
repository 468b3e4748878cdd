"""Published models: versions, publishing leases, and the node properties of each version."""
