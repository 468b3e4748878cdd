"""Inspect the graph and trained models: Cypher queries, vector analyses, maps and reports."""
