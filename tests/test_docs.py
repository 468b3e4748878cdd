"""The manual is consistent with the code."""

import re

from docs import make_models
from tests.datasets import REPOSITORY_ROOT


def test_model_table_matches_registry():
    assert make_models.PAGE_PATH.read_text("utf-8") == make_models.render_models_page(), (
        "Run `python docs/make_models.py`."
    )


def test_every_page_is_linked_and_every_link_target_exists():
    pages = {
        REPOSITORY_ROOT / "README.md",
        REPOSITORY_ROOT / "CHANGELOG.md",
        *(REPOSITORY_ROOT / "docs").rglob("*.md"),
    }
    targets = {
        (page.parent / link).resolve()
        for page in pages
        for link in re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", page.read_text("utf-8"))
    }
    assert [target for target in targets if not target.exists()] == []
    assert pages - targets == {REPOSITORY_ROOT / "README.md"}
