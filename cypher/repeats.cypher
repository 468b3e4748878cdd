// Buy it again: the items of a user's own history, by the number of occasions, then latest first.
//
// Events at one time are one occasion. An item whose latest non-impression event is passed is left out.
WITH {
  user: null,       // an id in quotes
  model: null,      // a trained model: only its target types count, and items with a low rating are left out
  n: 10,            // the number of rows to return
  exclude: []       // item ids to exclude
} AS ask
OPTIONAL MATCH (model:Model {name: ask.model})
OPTIONAL MATCH (v:Version {uuid: model.live})
WITH ask, v WHERE ask.model IS NULL OR v IS NOT NULL
CALL (ask, v) {
  MATCH (:User {id: toString(ask.user)})-[r:INTERACTED|PASSED]->(history_item)
  WHERE history_item.hidden IS NULL AND NOT history_item.id IN toStringList(ask.exclude)
  UNWIND [k IN range(0, r.count - 1) WHERE r:INTERACTED OR coalesce(r.types[k], "") <> "impression"] AS k
  // An event with no time is older than any other, and is an occasion by itself.
  WITH history_item, r:INTERACTED AS is_positive, coalesce(r.types[k], "") AS type, r.values[k] AS value,
       coalesce(r.times[k], -4611686018427387904) AS time, r.order[k] AS event_order
  WITH history_item, max([time, event_order, is_positive]) AS signal,
       max(CASE WHEN type IN v.low_rating_types AND NOT isNaN(value) THEN [time, event_order, value] END) AS rating,
       count(DISTINCT CASE WHEN is_positive AND coalesce(type IN v.target, true)
                           THEN [time, CASE time WHEN -4611686018427387904 THEN event_order ELSE 0 END] END) AS score
  WHERE signal[2] AND score > 0 AND NOT coalesce(rating[2] < v.low_rating, false)
  ORDER BY score DESC, signal DESC
  RETURN collect({item: history_item, score: score}) AS ranked_rows
}
UNWIND ranked_rows[..ask.n] AS row
RETURN row.item.id AS item, row.item.title AS title, row.score AS score
