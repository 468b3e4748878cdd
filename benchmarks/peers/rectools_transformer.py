"""RecTools' SASRec or BERT4Rec; see accuracy_curve.py."""

import warnings

import numpy as np
import pandas as pd
from accuracy_curve import DEVICE, EVENT_ITEMS, EVENT_USERS, MODEL, SETTINGS, SHAPE, K, LearningCurve
from pytorch_lightning import Callback, Trainer
from rectools import models
from rectools.dataset import Dataset

warnings.simplefilter("ignore")
times = pd.to_datetime(np.arange(len(EVENT_USERS)), unit="s")
dataset = Dataset.construct(
    pd.DataFrame({"user_id": EVENT_USERS, "item_id": EVENT_ITEMS, "weight": 1.0, "datetime": times})
)


def rank_items():
    model.is_fitted = True
    recommendations = model.recommend(np.unique(EVENT_USERS), dataset, K, filter_viewed=True)
    model.lightning_model.to(DEVICE).train()
    top_items = np.zeros((SHAPE[0], K), np.int64)
    top_items[recommendations["user_id"], recommendations["rank"] - 1] = recommendations["item_id"]
    return top_items


class LearningCurveCallback(Callback):
    def on_train_start(self, trainer, module):
        self.curve = LearningCurve(rank_items)

    def on_train_epoch_end(self, trainer, module):
        trainer.should_stop = self.curve.record_epoch()


def create_trainer():
    disabled_features = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    return Trainer(max_epochs=-1, devices=1, callbacks=[LearningCurveCallback()], **disabled_features)


model = getattr(models, f"{MODEL}Model")(
    get_trainer_func=create_trainer, recommend_batch_size=2048, **SETTINGS
)
model.fit(dataset)
