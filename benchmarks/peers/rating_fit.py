"""Time Surprise or Cornac on a rating log. Arguments: saved arrays, a model, and a JSON list of its settings."""

import json
import sys
import time
import warnings

import numpy as np

warnings.simplefilter("ignore")
arrays, name = np.load(sys.argv[1]), sys.argv[2]
train, test, trust = (
    [(int(a), int(b), c) for a, b, c in arrays[key].tolist()] for key in ("train", "test", "trust")
)


def prepare_surprise():
    import surprise

    values = arrays["train"][:, 2]
    empty_dataset = surprise.Dataset(surprise.Reader(rating_scale=(values.min(), values.max())))
    data = empty_dataset.construct_trainset([(*row, None) for row in train])
    return getattr(surprise, name), data, lambda model, user, item: model.predict(user, item).est


def prepare_cornac():
    import cornac

    data = cornac.data.Dataset.from_uir(train, seed=0)
    graph = cornac.data.GraphModality(data=trust)
    graph.build(id_map=data.uid_map)
    data.add_modalities(user_graph=graph)

    def predict_rating(model, user, item):
        return model.rate(data.uid_map.get(user, -1), data.iid_map.get(item, -1))

    return getattr(cornac.models, name), data, predict_rating


model_class, data, predict_rating = prepare_cornac() if name == "SoRec" else prepare_surprise()
runs = []
for settings in json.loads(sys.argv[3]):
    model, start = model_class(**settings), time.perf_counter()
    model.fit(data)
    seconds = time.perf_counter() - start
    errors = [predict_rating(model, user, item) - value for user, item, value in test]
    runs.append({"seconds": seconds, "rmse": float(np.sqrt(np.mean(np.square(errors))))})
print(json.dumps({"runs": runs}))
