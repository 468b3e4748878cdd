import numpy as np
import pytest

from graphrec.data.arrays import ragged


@pytest.mark.parametrize("size", [10, 2**31 - 1])
def test_argsort_by_row_and_score_handles_key_overflow(size):
    rng = np.random.default_rng(0)
    row, column = rng.integers(size, size=(2, 500), dtype=np.int32)
    score = rng.integers(50, size=500) / 7
    entries = list(zip(row.tolist(), (-score).tolist(), column.tolist(), strict=True))
    assert [entries[index] for index in ragged.argsort_by_row_and_score(row, column, score)] == sorted(
        entries
    )


def test_positions_restart_in_each_row():
    assert ragged.get_positions_in_row(np.array([0, 2, 2, 5])).tolist() == [0, 1, 0, 1, 2]
