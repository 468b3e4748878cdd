"""Graph neural networks. They train with PyTorch and score with numpy."""
