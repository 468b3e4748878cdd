// Explain a recommendation: the contribution of each history item to its score in `recommend`.
//
// The contributions sum to that score. The result is empty if no recent item has it as a neighbour.
WITH {
  item: null,       // the recommended item's id, in quotes
  user: null,       // the user's id
  items: [],        // or item ids, oldest first, to use as the history
  model: "swing"    // a trained model with neighbour lists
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
// An item that is newer than the model has no list, not even an empty one.
WITH ask, v, recency, [history_item IN history WHERE history_item[v.scores] IS NOT NULL][..coalesce(latest, size(history))] AS seeds
UNWIND range(0, size(seeds) - 1) AS age
WITH ask, v, seeds[age] AS seed, (age + 1) ^ -recency AS weight
WITH ask, seed, seed[v.neighbors] AS ids, seed[v.scores] AS scores, weight
UNWIND [k IN range(0, size(ids) - 1) WHERE ids[k] = toString(ask.item)] AS k
RETURN seed.id AS because, seed.title AS title, weight * scores[k] AS score, k + 1 AS place_in_its_list
ORDER BY score DESC, because
