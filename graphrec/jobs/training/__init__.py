"""Train, evaluate, tune and publish models."""
