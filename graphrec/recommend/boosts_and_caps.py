"""Rules that change a list's order and diversity: score boosts, and caps on the items that share a field value."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np
from scipy.sparse import csr_array, hstack

from graphrec.errors import UsageError
from graphrec.models.base import Scores
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.catalog_source import Popularity
from graphrec.recommend.conditions import Condition, parse_number
from graphrec.recommend.options import OptionErrorContext
from graphrec.recommend.top_k import RankedLists

MAX_BOOST_FACTOR = 1e6  # limits each factor and their product, so that scores stay finite in float32


@dataclass(frozen=True)
class Boost:
    condition: Condition
    factor: float

    @classmethod
    def parse(cls, rule: str) -> "Boost":
        condition, colon, factor = rule.rpartition(":")
        if not colon or not 1 / MAX_BOOST_FACTOR <= parse_number(factor) <= MAX_BOOST_FACTOR:
            raise UsageError(
                f"Cannot parse {rule!r}.",
                hint="Write it as 'margin>5:1.5', with a factor from 0.000001 to 1000000.",
            )
        return cls(Condition.parse(condition), float(factor))


@dataclass(frozen=True)
class Cap:
    field: str
    max_count: int

    @classmethod
    def parse(cls, rule: str) -> "Cap":
        field, _, max_count = (part.strip() for part in rule.rpartition("="))
        if not field or not max_count.isdecimal() or not 0 < int(max_count) < 2**31:
            raise UsageError(
                f"Cannot parse {rule!r}.", hint="Write it as brand=2, with a count of 1 or more."
            )
        return cls(field, int(max_count))

    @override
    def __str__(self) -> str:
        return f"{self.field}={self.max_count}"

    def is_reached(self, catalog: Catalog, item: int, preceding_items: np.ndarray) -> bool:
        """Return whether `preceding_items` already reach the cap for one of the values of `item`."""
        groups = catalog.get_field(self.field).groups
        return bool((groups[preceding_items].sum(axis=0)[groups[[item]].indices] >= self.max_count).any())


@dataclass(frozen=True, eq=False)
class BoostsAndCaps:
    """The boosts and caps of a request, resolved to catalog item indices."""

    boost_factors: np.ndarray | None = None  # shape (items,)
    capped_value_matrix: csr_array | None = None  # shape (items, values of the capped fields)
    max_counts: np.ndarray | None = None  # the maximum number of items per list, for each value

    @classmethod
    def from_rules(
        cls, boosts: Sequence[Boost], caps: Sequence[Cap], catalog: Catalog, seeds: np.ndarray | None
    ) -> "BoostsAndCaps":
        factors = value_matrix = max_counts = None
        if boosts:
            factors = np.ones(len(catalog.items))
            with OptionErrorContext("boost"), np.errstate(over="ignore"):
                for boost in boosts:
                    factors[boost.condition.get_mask(catalog, seeds)] *= boost.factor
            factors = factors.clip(1 / MAX_BOOST_FACTOR, MAX_BOOST_FACTOR)
        if caps:
            with OptionErrorContext("max_per"):
                fields = [catalog.get_field(cap.field).groups for cap in caps]
            value_matrix = fields[0] if len(fields) == 1 else hstack(fields, format="csr")
            max_counts = np.repeat([cap.max_count for cap in caps], [field.shape[1] for field in fields])
        return cls(factors, value_matrix, max_counts)

    def without_caps(self) -> "BoostsAndCaps":
        return self if self.capped_value_matrix is None else BoostsAndCaps(self.boost_factors)

    def apply_boosts(self, scores: Scores, items: np.ndarray) -> Scores:
        """Boost `scores` in place. `items` has the catalog index of each column."""
        if self.boost_factors is None:
            return scores
        factors = self.boost_factors[items]
        if isinstance(scores, csr_array):
            scores.data = scores.data * get_boost_multipliers(scores.data, factors[scores.indices])
        else:
            boosted_columns = np.flatnonzero(factors != 1)
            scores[:, boosted_columns] *= get_boost_multipliers(
                scores[:, boosted_columns], factors[boosted_columns]
            )
        return scores

    def get_fallback_ranking(self, popularity: Popularity) -> np.ndarray:
        """Return the item indices by descending boosted popularity."""
        if self.boost_factors is None:
            return popularity.ranking
        return np.argsort(-(popularity.counts + 1) * self.boost_factors, kind="stable")

    def apply_caps(self, retrieve_uncapped: Callable[[int], RankedLists], n: int) -> RankedLists:
        """Return the first `n` items that satisfy the caps. `retrieve_uncapped(depth)` returns lists without caps.

        Whether an item is accepted depends only on the items before it, so a shorter list is a prefix of a longer
        one.
        """
        if self.capped_value_matrix is None:
            return retrieve_uncapped(n)
        item_count = self.capped_value_matrix.shape[0]
        uncapped = retrieve_uncapped(depth := min(4 * n, item_count))
        ranked_lists = RankedLists(
            np.full_like(uncapped.items[:, :n], -1),
            np.zeros_like(uncapped.scores[:, :n]),
            uncapped.scored_counts * 0,
        )
        short_rows = list(range(len(uncapped.items)))
        while True:
            short_rows = [
                row
                for row in short_rows
                if not self._copy_within_caps(uncapped, ranked_lists, row) and uncapped.items[row, -1] >= 0
            ]
            if not short_rows or depth == item_count:
                return ranked_lists
            uncapped = retrieve_uncapped(depth := min(8 * depth, item_count))

    def _copy_within_caps(self, uncapped: RankedLists, ranked_lists: RankedLists, row: int) -> bool:
        """Copy the items of one `uncapped` row that satisfy the caps to `ranked_lists`. Return whether it is full."""
        assert self.capped_value_matrix is not None
        items, n = uncapped.items[row], ranked_lists.items.shape[1]
        items = items[items >= 0]
        start_offsets, end_offsets = (
            self.capped_value_matrix.indptr[items].tolist(),
            self.capped_value_matrix.indptr[items + 1].tolist(),
        )
        values, max_counts = self._memory_views
        value_counts: Counter[int] = Counter()
        capped_values: set[int] = set()
        positions: list[int] = []
        for position, (start, end) in enumerate(zip(start_offsets, end_offsets, strict=True)):
            if capped_values.isdisjoint(item_values := values[start:end]):
                positions.append(position)
                if len(positions) == n:
                    break
                value_counts.update(item_values)
                capped_values.update(
                    value for value in item_values if value_counts[value] == max_counts[value]
                )
        ranked_lists.items[row, : len(positions)] = items[positions]
        ranked_lists.scores[row, : len(positions)] = uncapped.scores[row, positions]
        ranked_lists.scored_counts[row] = np.searchsorted(positions, uncapped.scored_counts[row])
        return len(positions) == n

    @cached_property
    def _memory_views(self) -> tuple[memoryview, memoryview]:
        """`capped_value_matrix.indices` and `max_counts` as memoryviews, which yield Python integers."""
        assert self.capped_value_matrix is not None
        assert self.max_counts is not None
        return self.capped_value_matrix.indices.data, self.max_counts.data


NO_BOOSTS_OR_CAPS = BoostsAndCaps()


def get_boost_multipliers(scores: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Return the multiplier of each score. A negative score is divided by its factor, so that a boost raises it too."""
    return np.where(scores < 0, 1 / factors, factors)
