// A list that needs no user: the trending, rising, newest or popular items.
//
// A trained model publishes its best 1,000 items. `graphrec train` includes trending, rising and newest.
WITH {
  model: "trending", // or "rising", "newest" or "popular"
  n: 10,            // the number of rows to return
  exclude: []       // item ids to exclude
} AS ask
// The model of that name, or else one that holds it as an auxiliary model.
WITH ask, COLLECT {
  MATCH (model:Model) WHERE model.name = ask.model OR ask.model IN model.auxiliary
  MATCH (version:Version {uuid: model.live})
  RETURN version ORDER BY model.name <> ask.model, model.name <> "auto", model.created
}[0] AS v
WITH ask, v, CASE WHEN v.model = ask.model THEN v.kind ELSE ask.model END AS kind
WHERE v IS NOT NULL OR kind = "popular"
CALL (ask, v, kind) {
  MATCH (candidate:Item) WHERE candidate.hidden IS NULL AND NOT candidate.id IN toStringList(ask.exclude)
  WITH candidate, candidate[coalesce(v[kind + "_score"], "")] AS published_score,
       CASE kind WHEN "newest" THEN candidate._added / 86400000.0 END AS added_day
  WITH candidate, CASE
    // Untrained, popular counts each item's users.
    WHEN v IS NULL THEN nullIf(toFloat(COUNT { (candidate)<-[:INTERACTED]-() }), 0.0)
    WHEN added_day IS NULL OR published_score < added_day THEN published_score
    // An item that training saw no event for counts from the time at which it was added.
    WHEN published_score IS NOT NULL OR NOT EXISTS { (candidate)<-[r:INTERACTED]-() WHERE r.order[0] < v.order }
    THEN added_day
  END AS score
  WHERE score IS NOT NULL
  ORDER BY score DESC, candidate.id
  RETURN collect({item: candidate, score: score}) AS ranked_rows
}
UNWIND ranked_rows[..ask.n] AS row
RETURN row.item.id AS item, row.item.title AS title, row.score AS score
