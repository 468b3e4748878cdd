"""The client methods that recommend, rank, predict and explain."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import IO, Any, Unpack, cast

from graphrec.client.base import BaseClient, FilePath
from graphrec.client.results import BatchRecommendResult, Explanation, RatingPredictions
from graphrec.data.ids import normalize_id
from graphrec.recommend.options import OptionErrorContext, parse_ids, to_list
from graphrec.recommend.request import ListOptions, RecommendationRequest, RequestSubject
from graphrec.recommend.results import Recommendations
from graphrec.recommend.rules import parse_delivery_type
from graphrec.serving import recommend
from graphrec.serving.similar import recommend_similar


class LookupMethods(BaseClient):
    def recommend(
        self,
        user: object = None,
        *,
        items: object = None,
        session: object = None,
        record: str | None = None,
        **options: Unpack[ListOptions],
    ) -> Recommendations:
        """Recommend items for a `user`, a guest `session`, both combined, or a history of `items`, oldest first.

        With both `items` and a user or session, the list for `items` is personalized. A `model` that is not
        personalized, such as trending, needs none of them.
        """
        request = RecommendationRequest.parse(**options)
        subject = RequestSubject.from_arguments(user, session, items, may_be_empty=request.model is not None)
        recommendations = recommend.recommend_for_subject(self.model_cache, subject, request)
        if record is not None:
            self.record(user, [row.item for row in recommendations], record, session=session)
        return recommendations

    def recommend_many(
        self, users: Iterable[Any], **options: Unpack[ListOptions]
    ) -> dict[Any, Recommendations]:
        """Return recommendations for each of `users`, keyed by the id as it was passed."""
        with OptionErrorContext("users"):
            id_pairs = [(user, normalize_id(user)) for user in to_list(users)]
        unique_ids = list(dict.fromkeys(user_id for _, user_id in id_pairs))
        recommendations_by_id = dict(
            zip(
                unique_ids,
                recommend.recommend_for_users(
                    self.model_cache, unique_ids, RecommendationRequest.parse(**options)
                ),
                strict=True,
            )
        )
        return {user: recommendations_by_id[user_id] for user, user_id in id_pairs}

    def recommend_all(
        self,
        file: FilePath | IO[bytes],
        *,
        format: str | None = None,
        record: str | None = None,
        engine: str = "native",
        master: str | None = None,
        **options: Unpack[ListOptions],
    ) -> BatchRecommendResult:
        """Write recommendations for all signed-in users as csv, tsv, jsonl or parquet.

        Return the counts `users`, `rows` and `recorded`.
        """
        from graphrec.jobs.export.batch_recommend import write_all_recommendations

        destination = Path(file) if isinstance(file, str | PathLike) else file
        delivery_type = None if record is None else parse_delivery_type(record)
        return cast(
            BatchRecommendResult,
            write_all_recommendations(
                self.model_cache,
                destination,
                format,
                RecommendationRequest.parse(**options),
                delivery_type,
                engine,
                master,
            ),
        )

    def record(self, user: object, items: object, type: str, *, session: object = None) -> int:
        """Record a delivery of `items` to a user, for `exclude_events`. A delivery does not affect scores."""
        return recommend.record_deliveries(
            self.model_cache,
            RequestSubject.from_recipient(user, session),
            parse_ids("items", items),
            parse_delivery_type(type),
        )

    def explain(
        self,
        user: object,
        item: object,
        *,
        items: object = None,
        session: object = None,
        parts: int = 5,
        **options: Unpack[ListOptions],
    ) -> Explanation:
        """Explain why `item` is or is not in the result of `recommend` with the same arguments."""
        from graphrec.serving.explain import explain_item

        return cast(
            Explanation,
            explain_item(
                self.model_cache,
                RequestSubject.from_arguments(user, session, items),
                normalize_id(item),
                RecommendationRequest.parse(**options),
                parts,
            ),
        )

    def similar(
        self,
        item: object,
        *,
        relation: str | None = None,
        user: object = None,
        session: object = None,
        **options: Unpack[ListOptions],
    ) -> Recommendations:
        """Return the items most similar to `item`, or with a `relation`, its "substitutes" or "complements".

        A `user`, a `session` or both personalize the list.
        """
        users = RequestSubject.from_arguments(user, session, may_be_empty=True).users
        return recommend_similar(
            self.model_cache, normalize_id(item), RecommendationRequest.parse(**options), relation, users
        )

    def rank(
        self, items: object, *, user: object = None, session: object = None, model: str | None = None
    ) -> Recommendations:
        """Rerank `items`, given in display order, for a `user` or a `session`. No item is dropped."""
        from graphrec.serving.rerank import rerank_items

        return rerank_items(self.model_cache, list(map(normalize_id, to_list(items))), user, session, model)

    def predict(self, user: object, item: object, model: str | None = None) -> float:
        """Return the predicted rating of `item` by `user`."""
        return self.predict_ratings(user, [item], model=model)["items"][0]["rating"]

    def predict_ratings(self, user: object, items: object, *, model: str | None = None) -> RatingPredictions:
        """Return the predicted rating of each of `items` by `user`, in the order given."""
        from graphrec.serving.predict import predict_ratings

        item_ids = [normalize_id(item) for item in to_list(items)]
        return cast(RatingPredictions, predict_ratings(self.model_cache, normalize_id(user), item_ids, model))

    def get_history(
        self, user: object = None, *, session: object = None, n: int = 100, offset: int = 0
    ) -> list[dict[str, Any]]:
        """Return the events of a `user`, a guest `session` or both, newest first."""
        from graphrec.serving.users import get_history

        return get_history(self.connection.store, user, session, n, offset)

    def find_similar_users(self, user: object, n: int = 10) -> list[dict[str, Any]]:
        """Return the users whose items overlap most with those of `user`. It needs no trained model."""
        from graphrec.serving.users import find_similar_users

        return find_similar_users(self.connection.store, user, n)

    def preload_model(self, model: str | None = None) -> None:
        """Load the catalog and `model`, or the default model, so that the first lookup does not have to."""
        self.model_cache.read_snapshot([], model)
