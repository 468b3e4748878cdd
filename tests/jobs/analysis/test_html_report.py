"""The report is meant to be shared, so it includes user data only on request."""

import re

from tests import datasets


def test_default_report_contains_no_user_data(g, planted_clusters, tmp_path):
    g.ingest(users=[{"user": f"u0-{index}", "employer": "Solitary Ltd"} for index in range(30)])
    g.track(None, "i0-0", session="secret-session", time=datasets.START_TIME)
    g.train("swing", "fm", dim=4, epochs=1)
    g.evaluate("popular", split="last")
    output_path = tmp_path / "report.html"
    assert g.report(output_path)["users"] == 0
    html = output_path.read_text("utf-8")
    assert not re.search(r'\bu\d-\d|Solitary|secret-session|class="example"', html)
    assert g.report(output_path, examples=True)["users"] == 3
    assert output_path.read_text("utf-8").count('class="example"') == 3
