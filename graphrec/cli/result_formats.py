"""The text formats of the results that several commands print."""

from collections.abc import Iterator, Sequence
from textwrap import fill
from typing import TYPE_CHECKING, Any

from graphrec.cli.output import format_table, print_diagnostic, print_output

if TYPE_CHECKING:
    from graphrec.client import EvaluationResult, Recommendations

MAX_PRINTED_FEATURES = 8
TEXT_WIDTH = 110


def print_recommendations(recommendations: "Recommendations", as_json: bool) -> None:
    payload = recommendations.to_json()
    print_output(as_json, payload, format_table(payload["items"]))
    if not as_json:
        origin = (
            "computed live in Cypher"
            if recommendations.version is None
            else f"version {recommendations.version}"
        )
        print_diagnostic(f"{recommendations.model}, {origin}.", *recommendations.notes)


def format_training_reports(reports: list[dict[str, Any]]) -> str:
    rows = [
        {
            "model": report["model"],
            "version": report["version"],
            **{f"{phase} s": round(seconds, 1) for phase, seconds in report["seconds"].items()},
            "written": [f"{count:,} {kind.replace('_', ' ')}" for kind, count in report["written"].items()],
            "drift": report.get("drift") and _format_drift(report["drift"]),
        }
        for report in reports
    ]
    return "\n\n".join(
        [format_table(rows), *(section for report in reports for section in _iter_report_sections(report))]
    )


def _iter_report_sections(report: dict[str, Any]) -> Iterator[str]:
    if report["why"]:
        yield fill(report["why"], TEXT_WIDTH, break_on_hyphens=False)
    if report["importance"]:
        top_features = list(report["importance"].items())[:MAX_PRINTED_FEATURES]
        rows = [{"feature": name, "importance": f"{importance:.0%}"} for name, importance in top_features]
        yield f"Feature importance of {report['model']}:\n{format_table(rows)}"


def _format_drift(drift: dict[str, Any]) -> str:
    cosine = "" if drift["cosine"] is None else f", cosine {drift['cosine']:.2f}"
    return f"{drift['overlap']:.0%} neighbor overlap{cosine}"


def format_comparison(results: Sequence["EvaluationResult"], groups: bool = False) -> str:
    """Format `results` as one table per split. With `groups`, add a table for each breakdown."""
    blocks = []
    for split in dict.fromkeys(result.split for result in results):
        split_results = [result for result in results if result.split == split]
        counts = (f"{count:,} {name.replace('_', ' ')}" for name, count in split_results[0].counts.items())
        table = format_table([_build_result_row(result) for result in split_results])
        blocks.append(f"Held out: {split}. {', '.join(counts)}.\n{table}")
        for name in split_results[0].groups if groups else ():
            rows = [{"model": result.model, **row} for result in split_results for row in result.groups[name]]
            blocks.append(format_table(rows))
    return "\n\n".join(blocks)


def _build_result_row(result: "EvaluationResult") -> dict[str, Any]:
    row: dict[str, Any] = {"model": result.model}
    for name, value in result.metrics.items():
        row[name] = value
        if name.startswith(("ndcg", "rank", "mrr")) and "+/- 95%" not in row:
            row["+/- 95%"] = result.intervals[name]
    return row
