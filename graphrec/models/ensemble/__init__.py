"""Ensembles: models that combine the scores of member models."""
