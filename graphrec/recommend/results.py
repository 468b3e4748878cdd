"""The result types of a lookup."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    import polars as pl

FALLBACK = "fallback"


@dataclass(frozen=True, slots=True)
class RecommendedItem:
    item: str
    score: float  # 0 for the fallback, which is in order of popularity
    source: str  # the model's name, or "fallback"
    attribute_only: bool = False  # the model knows this item only by its attributes
    fields: dict[str, Any] = field(default_factory=dict)  # the requested item fields

    def to_json(self) -> dict[str, Any]:
        columns: dict[str, Any] = {"item": self.item, "score": self.score, "source": self.source}
        if self.attribute_only:
            columns["attribute_only"] = True
        return columns | {
            f"item_{name}" if name in columns else name: value for name, value in self.fields.items()
        }

    @classmethod
    def from_json(cls, row: Mapping[str, Any]) -> Self:
        """Invert `to_json`."""
        fields = dict(row)
        item, score, source = map(fields.pop, ("item", "score", "source"))
        attribute_only = fields.pop("attribute_only", False)
        original_names = {f"item_{name}": name for name in ("item", "score", "source")}
        return cls(
            item,
            score,
            source,
            attribute_only,
            {original_names.get(name, name): fields[name] for name in fields},
        )


class Recommendations(list[RecommendedItem]):
    """A list of recommended items, best first, with the model, its version, and notes such as why the list is short."""

    def __init__(
        self, rows: Iterable[RecommendedItem], model: str, version: int | None, notes: Iterable[str] = ()
    ) -> None:
        super().__init__(rows)
        self.model = model
        self.version = version  # None if the scores came directly from the graph, with no trained model
        self.notes = list(notes)

    def to_json(self) -> dict[str, Any]:
        items = [row.to_json() for row in self]
        return {"model": self.model, "version": self.version, "items": items, "notes": self.notes}

    @classmethod
    def from_json(cls, payload: Mapping[str, Any]) -> Self:
        """Invert `to_json`."""
        rows = map(RecommendedItem.from_json, payload["items"])
        return cls(rows, payload["model"], payload["version"], payload["notes"])

    def to_polars(self) -> "pl.DataFrame":
        """Return a frame of `rank`, `item`, `score`, `source` and the requested fields."""
        import polars as pl

        column_types = {"rank": pl.Int64, "item": pl.String, "score": pl.Float64, "source": pl.String}
        if not self:
            return pl.DataFrame(schema=column_types)
        return pl.DataFrame(self._to_columns(), schema_overrides=column_types, strict=False)

    def to_pandas(self) -> Any:
        """Like `to_polars`. It requires pandas."""
        return self.to_polars().to_pandas()

    def _repr_html_(self) -> str:
        """Return the table that a notebook shows."""
        from html import escape

        def format_row(tag: str, values: Iterable[Any]) -> str:
            cells = (
                "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
                for value in values
            )
            return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

        columns = self._to_columns()
        rows = "".join(format_row("td", values) for values in zip(*columns.values(), strict=True))
        caption = " ".join(
            [f"{self.model}, version {self.version}." if self.version else f"{self.model}.", *self.notes]
        )
        return f"<table><caption>{escape(caption)}</caption>{format_row('th', columns)}{rows}</table>"

    def _to_columns(self) -> dict[str, list[Any]]:
        rows = [row.to_json() for row in self]
        columns = {
            "item_rank" if name == "rank" else name: [row.get(name) for row in rows]
            for name in dict.fromkeys(name for row in rows for name in row)
        }
        return {"rank": list(range(1, len(rows) + 1)), **columns}
