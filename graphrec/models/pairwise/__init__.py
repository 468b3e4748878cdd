"""Factor models trained with a pairwise ranking loss on sampled negatives."""
