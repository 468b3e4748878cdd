"""Learning to rank: the two-stage `ranker` model, its validation folds, features and learners."""
