"""Download, start and stop the Neo4j server that a workspace manages."""
