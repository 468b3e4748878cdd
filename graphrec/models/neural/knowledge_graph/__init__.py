"""Networks that use item attributes and links as a knowledge graph."""
