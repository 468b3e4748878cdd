"""Generate models.md and the shell completion table of settings from the model registry."""

from pathlib import Path

from graphrec.cli.completion import ALL_MODELS_KEY, SETTINGS_PATH
from graphrec.models.registry import TRAINABLE_MODELS, describe_models
from graphrec.models.settings import Settings

PAGE_PATH = Path(__file__).with_name("models.md")
PAGE_HEADER = """# Models

`graphrec models` prints this table, and `graphrec models NAME` a model's settings.
`graphrec train` alone runs `auto`, which chooses for you. To choose by hand,
[evaluate](evaluation.md) a few on your own log.

| Model | Needs | Good for |
|---|---|---|
"""
# The manual page of each model package. MODELS_BY_PAGE overrides it for individual models.
PAGE_BY_PACKAGE = {
    "basket": "baskets",
    "relations": "relations",
    "embedding": "embeddings",
    "pairwise": "pairwise",
    "sequence": "pairwise",
    "ensemble": "auto",
    "ltr": "auto",
    "neural": "neural",
}
MODELS_BY_PAGE = {
    "auto": "auto",
    "content": "content",
    "metapaths": "metapath",
    "more-embeddings": "item2vec item-svd line metapath2vec",
    "travel": "listing types",
    "matrix": "ease slim graph-filter pure-svd als",
    "ratings": "slope-one funk-svd bias-svd sorec social-mf social-reg",
    "sessions": "session-knn",
    "ranking": "search-ranker",
}


def render_models_page() -> str:
    page_by_model = {name: page for page, names in MODELS_BY_PAGE.items() for name in names.split()}
    rows = []
    for name, entry in TRAINABLE_MODELS.items():
        page = page_by_model.get(name) or PAGE_BY_PACKAGE.get(entry.path.partition(".")[0], "scores")
        rows.append(f"| [`{name}`]({page}.md) | {entry.required_inputs} | {entry.use_case} |\n")
    return PAGE_HEADER + "".join(rows)


def render_settings_table() -> str:
    common_settings = dict(Settings.iter_fields())
    settings_by_model = {
        name: [row["setting"] for row in describe_models(name) if row["setting"] not in common_settings]
        for name in TRAINABLE_MODELS
    }
    return "".join(
        " ".join([model, *names]) + "\n"
        for model, names in {ALL_MODELS_KEY: common_settings, **settings_by_model}.items()
    )


if __name__ == "__main__":
    PAGE_PATH.write_text(render_models_page(), encoding="utf-8")
    SETTINGS_PATH.write_text(render_settings_table(), encoding="utf-8")
