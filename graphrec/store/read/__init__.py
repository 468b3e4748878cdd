"""Read-only queries: datasets, histories, the catalog and page data."""
