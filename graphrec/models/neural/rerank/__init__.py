"""Click-through rate networks that rerank the candidates of a recall model."""
