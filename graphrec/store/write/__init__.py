"""Writers of events, nodes and links, with their deduplication and batching."""
