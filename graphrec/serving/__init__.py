"""The online path: cache the models, read the user context, and recommend, rerank, predict or explain."""
