"""Airbnb's models (Grbovic and Cheng, 2018): listing embeddings, type embeddings and the search ranker."""
