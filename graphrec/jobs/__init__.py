"""Offline work: ingest, training, user erasure, export, analysis, pipelines, administration and page views."""
