"""The `types` model: embeddings of user types and listing types from bookings."""
