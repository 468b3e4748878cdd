"""Finds the trained listings whose mean vector embeds a cold listing."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from graphrec.data.arrays import ragged

EARTH_RADIUS_KM = 6371.0
GROUP_SPACING = 4  # exceeds the distance between any two points on the unit sphere


class ListingFeatures(NamedTuple):
    market: np.ndarray  # 0 is missing
    attribute_codes: np.ndarray  # (listings, kinds), such as room type and price band; 0 is missing
    locations: np.ndarray  # latitude and longitude in degrees, or NaN

    @property
    def has_location(self) -> np.ndarray:
        return (np.abs(self.locations) <= (90, 360)).all(axis=1)


def find_neighbor_listings(
    cold: ListingFeatures, trained: ListingFeatures, popularity: np.ndarray, count: int, radius: float
) -> csr_array:
    """Return a binary (cold, trained) matrix with up to `count` neighbors per row.

    Neighbors are the nearest within `radius` km or, for a listing without coordinates, the most popular in its
    market. They match all of its `attribute_codes`; while none matches, the last remaining attribute is dropped.
    """
    has_location = cold.has_location & trained.has_location.any()
    located_cold, unlocated_cold = np.flatnonzero(has_location), np.flatnonzero(~has_location)
    located_trained, all_trained = np.flatnonzero(trained.has_location), np.arange(len(popularity))
    location_pairs = _find_nearest_matches(
        (cold.attribute_codes[located_cold], _to_unit_sphere(cold.locations[located_cold])),
        (trained.attribute_codes[located_trained], _to_unit_sphere(trained.locations[located_trained])),
        count,
        2 * np.sin(min(radius / EARTH_RADIUS_KM, np.pi) / 2),
        min_shared_keys=0,
    )
    # If no listing has a market, the first attribute must match instead.
    first_key = 0 if trained.market.any() else 1
    keys = [
        np.column_stack((listings.market, listings.attribute_codes))[:, first_key:]
        for listings in (cold, trained)
    ]
    unlocated_cold = unlocated_cold[keys[0][unlocated_cold, :1].any(axis=1)]
    rank = np.argsort(np.argsort(-popularity, kind="stable")) / len(popularity)
    market_pairs = _find_nearest_matches(
        (keys[0][unlocated_cold], np.zeros((len(unlocated_cold), 1))),
        (keys[1], rank[:, None]),
        count,
        1,
        min_shared_keys=1,
    )
    rows = np.concatenate((located_cold[location_pairs[0]], unlocated_cold[market_pairs[0]]))
    columns = np.concatenate((located_trained[location_pairs[1]], all_trained[market_pairs[1]]))
    return ragged.build_incidence_matrix(rows, columns, (len(has_location), len(popularity)))


def _find_nearest_matches(
    cold: tuple[np.ndarray, np.ndarray],
    trained: tuple[np.ndarray, np.ndarray],
    count: int,
    max_distance: float,
    min_shared_keys: int,
) -> np.ndarray:
    """Pair each `cold` row with its nearest `trained` rows among those that share the longest key prefix.

    Both arguments are (keys, points). The prefix has at least `min_shared_keys` keys.
    """
    pairs = [np.empty((2, 0), np.int64)]
    unmatched = np.arange(len(cold[0]))
    for shared_key_count in range(cold[0].shape[1], min_shared_keys - 1, -1):
        if not len(unmatched):
            break
        # The group is one more coordinate, so that one tree serves all groups.
        group = np.zeros(len(unmatched) + len(trained[0]), np.int64)
        for key in np.vstack((cold[0][unmatched], trained[0])).T[:shared_key_count]:
            group = np.unique(group * (int(key.max()) + 1) + key, return_inverse=True)[1]
        points = np.column_stack((GROUP_SPACING * group, np.vstack((cold[1][unmatched], trained[1]))))
        tree = KDTree(points[len(unmatched) :])
        distance, indices = tree.query(
            points[: len(unmatched)], np.arange(1, count + 1), distance_upper_bound=max_distance
        )
        row, column = np.nonzero(np.isfinite(distance))
        pairs.append(np.stack((unmatched[row], indices[row, column])))
        unmatched = unmatched[np.isinf(distance[:, 0])]
    return np.hstack(pairs)


def _to_unit_sphere(locations: np.ndarray) -> np.ndarray:
    latitude, longitude = np.radians(locations).T
    cos_latitude = np.cos(latitude)
    return np.column_stack(
        (cos_latitude * np.cos(longitude), cos_latitude * np.sin(longitude), np.sin(latitude))
    )
