"""Networks that predict the next item from an ordered history."""
