"""`auto` with default settings against tuned peers, on items that are new to the user, and on a published split."""

from pathlib import Path
from statistics import geometric_mean
from unittest import mock

import auto_peers
import harness
import logs
from auto_peers import format_target_status
from splits import fixed

from graphrec.automl import search_plan
from graphrec.data.dataset import Dataset
from graphrec.data.splits.holdouts import Holdout
from graphrec.data.synthetic.shop import SyntheticShop
from graphrec.evaluate import ranking

# Each protocol has its own mean. Leave-last-out lets a ranker learn where in histories an item tends to stand.
LOGS_BY_PROTOCOL = {
    "a global time cut": ("online-retail", "ml-1m", "yoochoose", "tmall-2014"),
    "leave-last-out": ("beauty", "lastfm"),
    "random pairs, as the logs are sorted by item id": ("lastfm-2k", "hin-yelp"),
}
TARGET_BY_PROTOCOL = {"a global time cut": 1.3}
SMALL_LOGS = ("ml-latest-small",)  # its time cut has too few queries to count in a mean


def evaluate_auto(holdout: Holdout, k: int, threads: int = 1) -> tuple[dict[str, float], float]:
    """Return ranx's metrics at `k` for `auto`, and the CPU seconds of its search and final fit."""
    fitted_model, cpu_seconds = auto_peers.fit_default_model("auto", holdout.train, threads=threads)
    ranked_lists = ranking.generate_ranked_lists(fitted_model, holdout, k, threads)
    return auto_peers.evaluate_with_ranx(ranked_lists.tolist(), holdout, k), cpu_seconds


def load_holdout(data_directory: Path, name: str) -> Holdout:
    return auto_peers.split_dataset(logs.load_with_side_data(data_directory, name, keep_ratings=True))


def compare_with_peers(data_directory: Path, name: str) -> float:
    """Return `auto`'s nDCG@10 divided by the best peer's on the test split. Each peer is tuned on a validation
    split.
    """
    holdout = load_holdout(data_directory, name)
    peer_results = auto_peers.tune_peers(name, holdout)
    scores, seconds = evaluate_auto(holdout, 10)
    best_peer, graphrec_ndcg = (
        max(peer_results, key=lambda peer: peer_results[peer]["ndcg@10"]),
        scores["ndcg@10"],
    )
    ratio = graphrec_ndcg / peer_results[best_peer]["ndcg@10"]
    print(
        f"{len(holdout.users):,} queries, {holdout.description};",
        ", ".join(f"{peer} {result['ndcg@10']:.4f}" for peer, result in peer_results.items()),
    )
    print(
        f"nDCG@10 {graphrec_ndcg:.4f}", format_target_status(graphrec_ndcg, 0.055) if name == "beauty" else ""
    )
    print(f"{ratio:.2f}x {best_peer} {format_target_status(ratio, 0.97)}")
    harness.report_speedup(
        name, "the peers' tuning", seconds, sum(result["tuning"] for result in peer_results.values()), 2
    )
    return ratio


def benchmark_gowalla(data_directory: Path) -> None:
    scores, seconds = evaluate_auto(fixed.gowalla(data_directory), 20, harness.THREAD_COUNT)
    recall = scores["recall@20"]
    print(
        f"Recall@20 {recall:.4f} {format_target_status(recall, 0.2)}, "
        f"nDCG@20 {scores['ndcg@20']:.4f}, {seconds:.0f} CPU s"
    )


def benchmark_sampled_search(data_directory: Path) -> None:
    """Measure the accuracy lost by searching on a fraction of the users. Real samples have at least 4,000,000
    events.
    """
    holdout = load_holdout(data_directory, "beauty")
    for fraction in (0.4, 0.1):
        with mock.patch.object(search_plan, "SAMPLE_EVENT_COUNT", fraction * len(holdout.train.events)):
            print(f"{fraction:.0%} of the users: nDCG@10 {evaluate_auto(holdout, 10)[0]['ndcg@10']:.4f}")


def main() -> None:
    other_parts = {"gowalla": benchmark_gowalla, "sampled": benchmark_sampled_search}
    log_names = [name for names in LOGS_BY_PROTOCOL.values() for name in names]
    args = harness.parse_arguments(__doc__, dict.fromkeys((*log_names, *SMALL_LOGS, *other_parts)))
    # Warm-up: exclude imports and kernel loading from the timings, as for the peers.
    events = SyntheticShop(4000).generate_events().drop_nulls("user")
    auto_peers.fit_default_model(
        "auto", Dataset.from_columns(events["user"].to_list(), events["item"].to_list())
    )
    ratios = {}
    for name in args.parts:
        print(f"\n== {name}", flush=True)
        if name in other_parts:
            other_parts[name](args.data)
        else:
            ratios[name] = compare_with_peers(args.data, name)
    for protocol, names in LOGS_BY_PROTOCOL.items():
        if set(names) <= ratios.keys():
            mean, target = geometric_mean(ratios[name] for name in names), TARGET_BY_PROTOCOL.get(protocol)
            print(
                f"Geometric mean with {protocol}: {mean:.2f}x",
                format_target_status(mean, target) if target else "",
            )


if __name__ == "__main__":
    main()
