"""Substitutes and complements. A lookup imports only `models`, `ranking` and `settings`, which load no kernel."""
