"""Airbnb's search ranker: gradient-boosted trees that rerank result slates."""
