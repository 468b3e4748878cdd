// Recommendations for a user, from the lists that a trained model has published.
//
// It sums the neighbour lists of the latest items. Every event has weight 1, regardless of the `events` settings.
WITH {
  user: null,       // an id in quotes
  items: [],        // or item ids, oldest first, to use as the history
  model: "swing",   // a trained model with neighbour lists
  n: 10,            // the number of rows to return
  exclude: []       // item ids to exclude
} AS ask
MATCH (model:Model {name: ask.model})
MATCH (v:Version {uuid: model.live})
// The history, latest first. An event with no time is older than any other.
// An item is excluded from the history if its latest non-impression event is passed, or its latest rating is low.
CALL (ask, v) {
  MATCH (:User {id: toString(ask.user)})-[r:INTERACTED|PASSED]->(history_item)
  UNWIND [k IN range(0, r.count - 1) WHERE r:INTERACTED OR coalesce(r.types[k], "") <> "impression"] AS k
  WITH history_item, r, k, coalesce(r.times[k], -4611686018427387904) AS time
  WITH history_item, max([time, r.order[k], r:INTERACTED]) AS signal,
       max(CASE WHEN coalesce(r.types[k], "") IN v.low_rating_types AND NOT isNaN(r.values[k])
                THEN [time, r.order[k], r.values[k]] END) AS rating
  WHERE signal[2] AND NOT coalesce(rating[2] < v.low_rating, false)
  ORDER BY signal DESC
  RETURN collect(history_item) AS user_items
}
WITH ask, v, COLLECT {
  UNWIND reverse(ask.items) AS id
  MATCH (history_item:Item {id: toString(id)})
  RETURN DISTINCT history_item
} + user_items AS history
// The model's `history` setting and markov's `recency`, extracted from the JSON text of its settings.
WITH ask, v, history, toInteger(split(replace(split(v.settings, '"history": ')[1], "}", ","), ",")[0]) AS latest,
     CASE v.kind WHEN "markov" THEN toFloat(split(split(v.settings, '"recency": ')[1], ",")[0]) ELSE 0 END AS recency
// A model with a target excludes an item of the history only for a target event or a passed one.
WITH ask, v, history, latest, recency, toStringList(ask.items + ask.exclude) + COLLECT {
  MATCH (:User {id: toString(ask.user)})-[r:INTERACTED|PASSED]->(seen_item)
  WHERE CASE WHEN r:PASSED THEN r.types IS NULL OR any(type IN r.types WHERE type <> "impression")
             ELSE v.target IS NULL OR any(type IN r.types WHERE type IN v.target) END
  RETURN seen_item.id
} AS excluded_ids
CALL (v, history, latest, recency, excluded_ids) {
  // An item that is newer than the model has no list, not even an empty one.
  WITH [history_item IN history WHERE history_item[v.scores] IS NOT NULL][..coalesce(latest, size(history))] AS seeds
  UNWIND range(0, size(seeds) - 1) AS age
  WITH seeds[age] AS seed, (age + 1) ^ -recency AS weight
  WITH seed[v.neighbors] AS ids, seed[v.scores] AS scores, weight
  UNWIND range(0, size(ids) - 1) AS k
  WITH ids[k] AS id, round(sum(weight * scores[k]) * 1e10) / 1e10 AS score
  WHERE NOT id IN excluded_ids
  ORDER BY score DESC, id
  RETURN collect({id: id, score: score}) AS ranked
}
// Only the top candidates are looked up, unless too many of them are hidden.
WITH ask, CASE WHEN ask.n <= COUNT {
  UNWIND ranked[..2 * ask.n] AS row
  MATCH (other:Item {id: row.id}) WHERE other.hidden IS NULL
  RETURN other
} THEN ranked[..2 * ask.n] ELSE ranked END AS best
UNWIND COLLECT {
  UNWIND best AS row
  MATCH (other:Item {id: row.id}) WHERE other.hidden IS NULL
  ORDER BY row.score DESC, row.id
  RETURN {other: other, score: row.score}
}[..ask.n] AS row
RETURN row.other.id AS item, row.other.title AS title, row.score AS score
