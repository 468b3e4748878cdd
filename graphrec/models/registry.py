"""The registry of model names. The CLI, the docs and the contract tests are generated from it."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from graphrec.errors import UsageError, create_unknown_name_error
from graphrec.models.neural import require_torch

if TYPE_CHECKING:
    from graphrec.models.base import Model
    from graphrec.models.ensemble.auto import ModelSearch


class RegistryEntry(NamedTuple):
    path: str  # "module:Class", relative to graphrec.models
    required_inputs: str  # text for the documentation, like `use_case`
    use_case: str


MODELS = {
    "popular": RegistryEntry(
        "baselines.popular:Popular", "events or links", "A baseline, and users with no history"
    ),
    "adamic-adar": RegistryEntry(
        "graph.adamic_adar:AdamicAdar", "events", "Related items from a small or sparse log"
    ),
    "swing": RegistryEntry("graph.swing:Swing", "events", "Related items that resist noise and bestsellers"),
    "metapath": RegistryEntry(
        "graph.metapath.model:MetaPath", "events or attributes", "Rich catalogues, knowledge graphs"
    ),
    "trending": RegistryEntry("baselines.trending:Trending", "events with times", "What is popular just now"),
    "rising": RegistryEntry("baselines.rising:Rising", "events with times", "What gains users fastest"),
    "newest": RegistryEntry("baselines.newest:Newest", "events with times", "New arrivals, live ones too"),
    "item-cf": RegistryEntry("graph.item_cf:ItemCF", "events", "The classic baseline, and ratings"),
    "user-cf": RegistryEntry("graph.user_cf:UserCF", "events", "Few users and many items, and ratings"),
    "rp3beta": RegistryEntry("graph.rp3beta:RP3Beta", "events", "Accurate lists that reach the long tail"),
    "simrank": RegistryEntry(
        "graph.simrank:SimRank", "events, few items", "Relating items that share no user"
    ),
    "friends": RegistryEntry(
        "graph.friends:Friends", "events and user links", "Users with friends and no history"
    ),
    "content": RegistryEntry(
        "baselines.content:Content",
        "attributes",
        "Items with similar attributes, text or vectors, new ones too",
    ),
    "deepwalk": RegistryEntry(
        "embedding.deepwalk:DeepWalk", "events or links", "Vectors for items and users"
    ),
    "node2vec": RegistryEntry(
        "embedding.node2vec:Node2Vec", "events or links", "DeepWalk with steerable walks"
    ),
    "item2vec": RegistryEntry(
        "embedding.item2vec:Item2Vec", "events", "Item vectors from baskets or sequences"
    ),
    "item-svd": RegistryEntry("embedding.item_svd:ItemSVD", "events", "A linear baseline for item2vec"),
    "line": RegistryEntry(
        "embedding.line:Line", "events or links", "Vectors from single edges, with no walks"
    ),
    "metapath2vec": RegistryEntry(
        "embedding.metapath2vec:Metapath2Vec", "events or attributes", "Typed walks"
    ),
    "bge": RegistryEntry(
        "embedding.eges:BGE", "ordered events or links", "Item vectors from what follows what"
    ),
    "ges": RegistryEntry(
        "embedding.eges:GES", "the same, and attributes", "BGE with attributes, all weighed alike"
    ),
    "eges": RegistryEntry("embedding.eges:EGES", "the same, and attributes", "New and rarely seen items"),
    "listing": RegistryEntry(
        "airbnb.listing.model:ListingEmbedding", "sessions, best with bookings", "Alternatives in a market"
    ),
    "types": RegistryEntry(
        "airbnb.type_embedding.model:TypeEmbedding",
        "bookings and attributes",
        "Rare buyers and first-time users",
    ),
    "ease": RegistryEntry("matrix.ease:Ease", "events", "Top accuracy on a small or middling catalogue"),
    "slim": RegistryEntry("matrix.slim:Slim", "events", "Sparse, readable item weights"),
    "graph-filter": RegistryEntry("matrix.graph_filter:GraphFilter", "events", "Large sparse logs"),
    "pure-svd": RegistryEntry("matrix.pure_svd:PureSVD", "events", "Quick factors with one setting"),
    "als": RegistryEntry("matrix.als:ALS", "events", "Factors for large implicit logs"),
    "bpr": RegistryEntry("pairwise.bpr:BPR", "events", "Factors trained to rank"),
    "fism": RegistryEntry("pairwise.fism:FISM", "events", "Factored item similarity"),
    "fm": RegistryEntry(
        "pairwise.fm:FM", "events and attributes", "Sparse logs with user and item attributes"
    ),
    "cml": RegistryEntry("pairwise.cml:CML", "events", "Users and items as near points"),
    "slope-one": RegistryEntry("rating.slope_one:SlopeOne", "ratings", "Ratings, with nothing to tune"),
    "funk-svd": RegistryEntry("rating.funk_svd:FunkSVD", "ratings", "Ratings from plain factors"),
    "bias-svd": RegistryEntry("rating.bias_svd:BiasSVD", "ratings", "The first choice for ratings"),
    "sorec": RegistryEntry(
        "rating.sorec:SoRec", "ratings and user links", "Ratings and trust in shared factors"
    ),
    "social-mf": RegistryEntry(
        "rating.social_mf:SocialMF", "ratings and user links", "Users with friends and few ratings"
    ),
    "social-reg": RegistryEntry(
        "rating.social_reg:SocialReg", "ratings and user links", "Friends of like taste"
    ),
    "sbpr": RegistryEntry("pairwise.sbpr:SBPR", "events and user links", "Ranking with what friends chose"),
    "markov": RegistryEntry("sequence.markov:Markov", "ordered events", "What comes straight after an item"),
    "fpmc": RegistryEntry("sequence.fpmc:FPMC", "ordered events", "The next item, with lasting taste"),
    "transrec": RegistryEntry(
        "sequence.transrec:TransRec", "ordered events", "The next item in a sparse log"
    ),
    "session-knn": RegistryEntry(
        "sequence.session_knn:SessionKNN", "ordered events", "Short anonymous sessions"
    ),
    "substitutes": RegistryEntry(
        "relations.models:Substitutes", "events, links or content", "Items to choose instead"
    ),
    "complements": RegistryEntry(
        "relations.models:Complements", "baskets or events", "Items that are bought together"
    ),
    "frequency": RegistryEntry(
        "basket.frequency:Frequency", "repeated events", "Buying again: a user's own most frequent items"
    ),
    "tifu-knn": RegistryEntry(
        "basket.tifu_knn:TifuKNN", "ordered baskets", "The next basket, with repeats and new items"
    ),
    "blend": RegistryEntry("ensemble.blend:Blend", "events", "A weighted mix of other models"),
    "ranker": RegistryEntry("ltr.ranker:Ranker", "ordered events", "Learning from several models"),
    "repeat-ranker": RegistryEntry(
        "ltr.repeats.model:RepeatRanker",
        "repeated events",
        "The next basket, or purchases after views, learned",
    ),
    "search-ranker": RegistryEntry(
        "airbnb.search_ranker.model:SearchRanker", "sessions", "Reordering results"
    ),
    "nais": RegistryEntry("neural.collaborative.nais:NAIS", "events", "Item similarity with attention"),
    "sasrec": RegistryEntry(
        "neural.sequential.sasrec:SASRec", "ordered events", "The next item, from long histories"
    ),
    "gru4rec": RegistryEntry(
        "neural.sequential.gru4rec:GRU4Rec", "ordered events", "The next item in a session"
    ),
    "bert4rec": RegistryEntry(
        "neural.sequential.bert4rec:BERT4Rec", "ordered events", "The next item, trained by filling gaps"
    ),
    "caser": RegistryEntry(
        "neural.sequential.caser:Caser", "ordered events", "Patterns in the last few items"
    ),
    "narm": RegistryEntry("neural.sequential.narm:NARM", "ordered events", "Sessions with one main purpose"),
    "sr-gnn": RegistryEntry(
        "neural.sequential.sr_gnn:SRGNN", "ordered events", "Sessions that return to items"
    ),
    "rum": RegistryEntry(
        "neural.sequential.rum:RUM", "ordered events", "The next item, from a memory of the history"
    ),
    "lightgcn": RegistryEntry("neural.graph.lightgcn:LightGCN", "events", "Factors smoothed over the graph"),
    "gcn": RegistryEntry("neural.graph.gcn:GCN", "events", "Graph convolution with learned layers"),
    "graphsage": RegistryEntry("neural.graph.graphsage:GraphSAGE", "events and attributes", "New items"),
    "pinsage": RegistryEntry(
        "neural.graph.pinsage:PinSage", "events and attributes", "Related items, new ones included"
    ),
    "mult-vae": RegistryEntry(
        "neural.collaborative.mult_vae:MultVAE", "events", "Dense logs with long histories"
    ),
    "svae": RegistryEntry("neural.sequential.svae:SVAE", "ordered events", "The next few items"),
    "two-tower": RegistryEntry(
        "neural.collaborative.two_tower:TwoTower", "events", "Recall from history and attributes"
    ),
    "din": RegistryEntry(
        "neural.rerank.din:DIN", "ordered events", "Reranking, by the history that fits each item"
    ),
    "dien": RegistryEntry("neural.rerank.dien:DIEN", "ordered events", "Reranking, as interests drift"),
    "attrec": RegistryEntry(
        "neural.sequential.attrec:AttRec", "ordered events", "Short-term attention with lasting taste"
    ),
    "dmf": RegistryEntry("neural.collaborative.dmf:DMF", "events", "Deep factors from rows and columns"),
    "cmn": RegistryEntry("neural.collaborative.cmn:CMN", "events", "Attention over like-minded users"),
    "ripplenet": RegistryEntry(
        "neural.knowledge_graph.ripplenet:RippleNet", "events and attributes", "Knowledge graphs"
    ),
    "mkr": RegistryEntry(
        "neural.knowledge_graph.mkr:MKR", "events and attributes", "Learning a knowledge graph beside the log"
    ),
    "dkn": RegistryEntry(
        "neural.knowledge_graph.dkn:DKN",
        "events, titles and attributes",
        "Articles, by title words and links",
    ),
}

# `auto` is a search that selects one of MODELS and publishes it under this name.
DEFAULT_MODEL = AUTO = "auto"
TRAINABLE_MODELS = {
    AUTO: RegistryEntry(
        "ensemble.auto:ModelSearch", "events or links", "The best that it finds for your log"
    ),
    **MODELS,
}
DEFAULT_RERANKER = "search-ranker"

# Groups of names, for callers that must not import a model's class or have only a saved model's kind.
CYPHER_MODELS = ("adamic-adar", "swing", "metapath")  # `engines` has "cypher"
HISTORY_KINDS = frozenset({"session-knn", "tifu-knn", "user-cf"})  # implement `HoldsHistories`
USER_ATTRIBUTE_KINDS = frozenset({"fm", "metapath", "two-tower", "types"})  # implement `HoldsUserAttributes`
# Scores depend only on the users that two items share.
SHARED_USER_KINDS = frozenset({"adamic-adar", "swing", "item-cf", "rp3beta"})
# Item vectors are trained on attributes, although the class does not implement `SupportsColdStart`.
ATTRIBUTE_MODEL_KINDS = frozenset({"metapath2vec", "two-tower"})
# The rating predictors to use when no model is named, the most accurate first.
DEFAULT_RATING_KINDS = (
    "bias-svd",
    "sorec",
    "social-mf",
    "social-reg",
    "slope-one",
    "funk-svd",
    "item-cf",
    "user-cf",
)


def get_model_class(name: str) -> "type[Model]":
    if name == AUTO:
        raise UsageError(
            "auto selects a model, so it cannot be an ensemble member.", hint="Name a model, such as ranker."
        )
    return _import_class(name)


def get_trainable_class(name: str) -> "type[Model | ModelSearch]":
    """Like `get_model_class`, but `name` may also be `auto`."""
    return _import_class(name)


def _import_class(name: str) -> Any:
    if name not in TRAINABLE_MODELS:
        raise create_unknown_name_error("model", name, TRAINABLE_MODELS, "model")
    module, _, attribute = TRAINABLE_MODELS[name].path.partition(":")
    with require_torch():
        return getattr(import_module(f"graphrec.models.{module}"), attribute)


def create_model(name: str, settings: Mapping[str, Any] | None = None) -> "Model":
    """Return an unfitted model with validated `settings`."""
    cls = get_model_class(name)
    return cls(cls.settings_class.parse(settings or {}))


def create_trainable(name: str, settings: Mapping[str, Any] | None = None) -> "Model | ModelSearch":
    """Like `create_model`, but `name` may also be `auto`."""
    cls = _import_class(name)
    return cls(cls.settings_class.parse(settings or {}))


def split_settings_by_model(names: Iterable[str], settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Assign each model the `settings` that it declares. A setting that none declares goes to all, which reject it."""
    fields = {name: get_trainable_class(name).settings_class.model_fields for name in names}
    recognized_keys = {
        key for key in settings for model_fields in fields.values() if key.partition(".")[0] in model_fields
    }
    return {
        name: {
            key: value
            for key, value in settings.items()
            if key.partition(".")[0] in model_fields or key not in recognized_keys
        }
        for name, model_fields in fields.items()
    }


def describe_models(name: str | None = None) -> list[dict[str, Any]]:
    """Return a row per model or, if `name` is given, a row per setting of that model."""
    if name is None:
        return [
            {"model": model, "needs": entry.required_inputs, "good_for": entry.use_case}
            for model, entry in TRAINABLE_MODELS.items()
        ]
    return [
        {"setting": setting, "default": field.default, "description": field.description}
        for setting, field in get_trainable_class(name).settings_class.iter_fields()
    ]
