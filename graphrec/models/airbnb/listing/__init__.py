"""The `listing` model: embeddings from click sessions."""
