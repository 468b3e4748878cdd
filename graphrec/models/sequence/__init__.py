"""Non-neural next-item models."""
