"""LensKit's LightGCN; see accuracy_curve.py."""

import warnings

import pandas as pd
from accuracy_curve import DEVICE, EVENT_ITEMS, EVENT_USERS, SETTINGS, LearningCurve, select_top_k
from lenskit.data import from_interactions_df
from lenskit.graphs.lightgcn import LightGCNScorer
from lenskit.training import TrainingOptions

warnings.simplefilter("ignore")
data = from_interactions_df(pd.DataFrame({"user_id": EVENT_USERS, "item_id": EVENT_ITEMS}))
scorer = LightGCNScorer(**SETTINGS)
trainer = scorer.create_trainer(data, TrainingOptions(device=DEVICE, rng=0))


def rank_items():
    node_embeddings = scorer.model.get_embedding(trainer.edges)
    return select_top_k(
        node_embeddings[data.item_count :] @ node_embeddings[: data.item_count].T,
        data.users.ids(),
        data.items.ids(),
    )


curve = LearningCurve(rank_items)
trainer.train_epoch()
while not curve.record_epoch():
    trainer.train_epoch()
