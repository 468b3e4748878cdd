"""The training loop, with its examples, losses, validation and weight initialization."""
