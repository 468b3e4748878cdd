"""Rating models: the time to reach the RMSE of Surprise and Cornac, on a dense and a sparse log."""

import json
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import harness
import numpy as np
from splits import ratings as splits

from graphrec.data.dataset import Dataset
from graphrec.data.splits.holdouts import Holdout, build_holdout
from graphrec.evaluate.ranking import generate_ranked_lists, summarize_metrics
from graphrec.evaluate.ratings import evaluate_ratings
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.fitted import FittedModel
from graphrec.models.graph.similarity import build_rating_matrix

TEST_RATING_COUNT = 20_000  # approximate: all held-out ratings of a random sample of users
EPOCH_COUNTS = (1, 2, 3, 5, 8, 12, 20, 30, 50)
SURPRISE = ("surprise", "scikit-surprise", "numpy<2")
CORNAC = ("cornac", "cornac")
SOCIAL_MODELS = ("sorec", "social-mf", "social-reg")

# Log -> the peer's settings: its defaults, then the best of those tried on a validation split.
SVD_SETTINGS = {
    "ml-1m": [{}, {"n_factors": 50, "reg_all": 0.05, "lr_all": 0.01, "n_epochs": 25}],
    "hin-yelp": [{}, {"n_factors": 5, "reg_all": 0.2, "lr_all": 0.01, "n_epochs": 15}],
}
SOREC_SETTINGS = {
    "filmtrust": [{}, {"lambda_c": 0.1, "lambda_reg": 0.003, "learning_rate": 0.003, "max_iter": 40}],
    "ciao": [{}, {"lambda_c": 3, "lambda_reg": 0.01, "learning_rate": 0.015, "max_iter": 15}],
}


@cache
def load_first_fold(data_directory: Path, name: str) -> Holdout:
    [holdout] = splits.create_folds(splits.load_dataset(data_directory, name), 1)
    test_events = holdout.test_events
    is_sampled = np.random.default_rng(0).random(test_events.n_rows) < TEST_RATING_COUNT / len(test_events)
    return replace(holdout, test_events=test_events.filter_by_mask(is_sampled[test_events.row]))


def run_peer(holdout: Holdout, peer: tuple[str, ...], model: str, settings: list[dict]) -> list[dict]:
    follows = holdout.train.follows.tocoo()
    events_by_split = {"train": holdout.train.events, "test": holdout.test_events}
    arrays = {
        name: np.column_stack((events.row, events.item, events.value))
        for name, events in events_by_split.items()
    }
    with TemporaryDirectory() as temporary_directory:
        log_path = Path(temporary_directory) / "log.npz"
        np.savez(log_path, trust=np.column_stack((follows.row, follows.col, follows.data)), **arrays)
        script = harness.BENCHMARK_DIRECTORY / "peers/rating_fit.py"
        script_result = harness.run_script(
            harness.install_peer_python(*peer), script, log_path, model, json.dumps(settings)
        )
    return script_result.result["runs"]


def fit_model(model_name: str, data: Dataset, **settings: object) -> FittedModel:
    return FittedModel.fit(model_name, registry.create_model(model_name, settings), data, Run())


@cache
def measure_rmse(holdout: Holdout, model_name: str, **settings: object) -> float:
    return evaluate_ratings(fit_model(model_name, holdout.train, **settings), holdout)["rmse"]


@cache
def time_fit(holdout: Holdout, model_name: str, **settings: object) -> float:
    """Time a complete fit, on a copy of the dataset that has no cached derived matrices."""
    data = holdout.train
    return harness.measure_seconds(
        lambda: fit_model(model_name, replace(data, events=replace(data.events)), **settings), 2
    )


def time_to_peer_rmse(holdout: Holdout, model_name: str, peer: str, peer_result: dict, target: float) -> None:
    """Report the fit time at the fewest epochs that reach the peer's RMSE, with and without the matrix for ranking."""
    jobs: dict[str, dict] = {"with lists": {}}
    if model_name != "slope-one":
        epochs = next(
            (n for n in EPOCH_COUNTS if measure_rmse(holdout, model_name, epochs=n) <= peer_result["rmse"]),
            EPOCH_COUNTS[-1],
        )
        jobs = {"with lists": {"epochs": epochs}, "ratings alone": {"epochs": epochs, "familiar": 0}}
    graphrec_rmse = measure_rmse(holdout, model_name, **jobs["with lists"])
    print(
        f"  {model_name} {jobs['with lists']}: RMSE {graphrec_rmse:.4f}"
        f"{'' if graphrec_rmse <= peer_result['rmse'] else ', NOT REACHED'}"
    )
    for job, settings in jobs.items():
        harness.report_speedup(
            f"    {job}", peer, time_fit(holdout, model_name, **settings), peer_result["seconds"], target
        )


def compare_with_peer(
    model_names, peer, peer_model_name, settings_by_log, target, data_directory: Path
) -> None:
    for name, configurations in settings_by_log.items():
        holdout = load_first_fold(data_directory, name)
        for peer_settings, peer_result in zip(
            configurations, run_peer(holdout, peer, peer_model_name, configurations), strict=True
        ):
            print(f"{name}, {peer_model_name} {peer_settings or 'defaults'}: RMSE {peer_result['rmse']:.4f}")
            for model_name in model_names:
                time_to_peer_rmse(holdout, model_name, peer[0], peer_result, target)
        for model_name in model_names:
            print(
                f"{name}, {model_name} defaults: RMSE {measure_rmse(holdout, model_name):.4f} "
                f"in {time_fit(holdout, model_name):.3g} s"
            )


def benchmark_ranking(data_directory: Path) -> None:
    """Print the trade-off that `familiar` controls: nDCG@10 on items later rated 5, against the mean rating of all
    hits.
    """
    for name in SVD_SETTINGS:
        fold = load_first_fold(data_directory, name)
        top_rated = build_holdout(
            fold.train,
            fold.histories,
            fold.test_events.filter_by_mask(fold.test_events.value == 5),
            "rated 5",
        )
        test_ratings = build_rating_matrix(fold.test_events)[top_rated.users].toarray()
        for model_name, settings in (("item-cf", {}), ("bias-svd", {"familiar": 0}), ("bias-svd", {})):
            ranked_lists = generate_ranked_lists(fit_model(model_name, fold.train, **settings), top_rated)
            recommended_ratings, ndcg = (
                np.take_along_axis(test_ratings, ranked_lists, 1),
                summarize_metrics(ranked_lists, top_rated)["ndcg@10"],
            )
            print(
                f"{name}, {model_name} {settings}: ndcg@10 {ndcg:.4f}, "
                f"mean rating {recommended_ratings[recommended_ratings > 0].mean():.2f}"
            )


if __name__ == "__main__":
    parts = {
        "bias-svd": partial(compare_with_peer, ["bias-svd"], SURPRISE, "SVD", SVD_SETTINGS, 5),
        "slope-one": partial(
            compare_with_peer, ["slope-one"], SURPRISE, "SlopeOne", {name: [{}] for name in SVD_SETTINGS}, 5
        ),
        "social": partial(compare_with_peer, SOCIAL_MODELS, CORNAC, "SoRec", SOREC_SETTINGS, 3),
        "lists": benchmark_ranking,
    }
    harness.main(__doc__, parts)
