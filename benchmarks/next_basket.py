"""The next basket: `auto`, `frequency` and `tifu-knn` with default settings, against peers tuned on validation data."""

from pathlib import Path
from statistics import geometric_mean

import auto_peers
import basket_peers
import harness
import logs

from graphrec.data.splits.holdouts import create_holdout
from graphrec.evaluate import ranking

LOG_NAMES = ("tafeng", "instacart", "online-retail")


def compare_with_peers(data_directory: Path, name: str) -> float:
    """Return `auto`'s nDCG@10 divided by the better peer's."""
    holdout = create_holdout(logs.load_dataset(data_directory, name, keep_ratings=True), "basket")
    print(f"{len(holdout.users):,} users; {holdout.description}")
    peer_ndcgs = []
    for peer, result in basket_peers.tune_peers(holdout).items():
        peer_ndcgs.append(auto_peers.compute_ndcg(result["lists"], holdout))
        print(f"peer {peer} {result['settings']}: nDCG@10 {peer_ndcgs[-1]:.4f}")
    for kind in ("frequency", "tifu-knn", "auto"):
        fitted_model, cpu_seconds = auto_peers.fit_default_model(kind, holdout.train)
        result = ranking.evaluate_ranking(fitted_model, holdout, thread_count=1)
        print(
            f"{kind}: nDCG@10 {result['ndcg@10']:.4f}, recall@10 of repeats {result['repeat_recall@10']:.4f} and "
            f"of new items {result['new_recall@10']:.4f}, fitted in {cpu_seconds:.1f} CPU s"
        )
    ratio = result["ndcg@10"] / max(peer_ndcgs)
    print(f"auto: {ratio:.2f}x the better peer {auto_peers.format_target_status(ratio, 1.03)}")
    return ratio


def main() -> None:
    args = harness.parse_arguments(__doc__, dict.fromkeys(LOG_NAMES))
    ratios = {}
    for name in args.parts:
        print(f"\n== {name}", flush=True)
        ratios[name] = compare_with_peers(args.data, name)
    if ratios.keys() == set(LOG_NAMES):
        mean = geometric_mean(ratios.values())
        print(f"Geometric mean: {mean:.2f}x {auto_peers.format_target_status(mean, 1.1)}")


if __name__ == "__main__":
    main()
