"""Splits for the neural models. With `validation`, test events are dropped and validation events are held out."""

from dataclasses import replace
from pathlib import Path

import logs
import numpy as np
import polars as pl
from splits import recbole

from graphrec.data.dataset import Dataset
from graphrec.data.ids import NO_TIME
from graphrec.data.splits.holdouts import Holdout, create_holdout, create_holdout_from_test_set


def _leave_last_out(data: Dataset, validation: bool) -> Holdout:
    holdout = create_holdout(data, "last")
    return create_holdout(holdout.train, "last") if validation else holdout


def ml_1m(data_directory: Path, validation: bool = False) -> Holdout:
    """MovieLens 1M as SASRec and BERT4Rec preprocess it: all ratings of movies that have at least 5."""
    file, options = logs.EVENT_FILES["ml-1m"]
    events = logs.load_events(data_directory / file, **options)
    return _leave_last_out(logs.build_dataset(events.filter(pl.len().over("item") >= 5)), validation)


def beauty(data_directory: Path, validation: bool = False) -> Holdout:
    return _leave_last_out(logs.load_dataset(data_directory, "beauty"), validation)


def shuffled(data_directory: Path, validation: bool = False) -> Holdout:
    """RecBole's random split with each history shuffled, so that early stopping holds out a random movie."""
    holdout = recbole.general(data_directory, validation)
    events = holdout.histories
    order = np.lexsort((np.random.default_rng(0).random(len(events)), events.row))
    events = events.take_indices(order, events.indptr)
    events = replace(events, time=np.full(len(events), NO_TIME), order=np.arange(len(events)))
    return replace(holdout, train=holdout.train.with_events(events), histories=events)


def ml_100k(data_directory: Path, validation: bool = False) -> Holdout:
    """MovieLens 100K with titles, genres, years, user attributes and KB4Rec's knowledge graph."""

    def read_rows(name: str) -> list[tuple[str, ...]]:
        path = data_directory / f"ml-100k/ml-100k.{name}.gz"
        return pl.read_csv(path, separator="\t", quote_char=None, infer_schema=False).rows()

    movies = read_rows("item")
    movie_by_entity = {entity: movie for movie, entity in logs.load_movie_entities(data_directory).rows()}
    item_attributes = [(movie, "genre", genre) for movie, _, _, genres in movies for genre in genres.split()]
    item_attributes += [(movie, "year", year) for movie, _, year, _ in movies if year]
    user_attributes = [
        (user, kind, value)
        for user, age, gender, occupation, _ in read_rows("user")
        for kind, value in (("decade", age[:-1] or "0"), ("gender", gender), ("job", occupation))
    ]
    links = [
        (
            movie_by_entity.get(head, ("entity", head)),
            movie_by_entity.get(tail, ("entity", tail)),
            relation,
            1.0,
            True,
        )
        for head, relation, tail in read_rows("kg")
    ]
    events = logs.load_events(data_directory / logs.EVENT_FILES["ml-100k"][0])
    data = logs.build_dataset(
        events, item_attributes=item_attributes, user_attributes=user_attributes, links=links
    )
    return _leave_last_out(data.with_titles({movie: title for movie, title, *_ in movies}), validation)


def ml_100k_random(data_directory: Path) -> Holdout:
    return create_holdout(logs.load_dataset(data_directory, "ml-100k"), "random", 0.8)


def yoochoose(data_directory: Path, validation: bool = False) -> Holdout:
    """Predict each test session's last new item from its earlier clicks. Test sessions are excluded from training."""
    train = logs.load_dataset(data_directory, "yoochoose")
    if validation:
        return create_holdout(train, "time", 0.85)
    test = logs.build_dataset(logs.load_events(data_directory / "yoochoose/clicks_test.tsv.gz"))
    return create_holdout_from_test_set(train, test, "the last day")
