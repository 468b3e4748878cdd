"""The stored form of a fitted model: its schema, its encoding, migrations and the erasure of a user's data."""
