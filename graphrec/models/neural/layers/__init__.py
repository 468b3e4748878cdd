"""PyTorch modules that several networks share."""
