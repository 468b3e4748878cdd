// The items whose vectors are nearest to an item's or a user's, by plain cosine.
//
// It queries the vector index. If too few of those results pass the filters, it scans every item that passes
// them, so filtering never shortens the result.
WITH {
  item: null,       // an id in quotes
  user: null,       // or a user's id, if the model has vectors for users
  model: "eges",    // a trained model that has vectors
  n: 10,            // the number of rows to return
  exclude: [],      // item ids to exclude
  kind: null,       // keep only items with this kind of attribute, such as "brand"
  value: null       // and this value of it
} AS ask
MATCH (model:Model {name: ask.model})
MATCH (v:Version {uuid: model.live})
OPTIONAL MATCH (seed:Item {id: toString(ask.item)})
OPTIONAL MATCH (user:User {id: toString(ask.user)})
CALL (v, user) {
  // The vectors of the user's items. An item is retracted if its latest non-impression event is passed.
  MATCH (user)-[r:INTERACTED|PASSED]->(history_item)
  WHERE user[v.vector] IS NOT NULL AND history_item[v.vector] IS NOT NULL
  UNWIND [k IN range(0, r.count - 1) WHERE r:INTERACTED OR coalesce(r.types[k], "") <> "impression"] AS k
  WITH history_item, max([coalesce(r.times[k], -4611686018427387904), r.order[k], r:INTERACTED]) AS signal,
       max(r:INTERACTED) AS interacted
  RETURN collect(CASE WHEN signal[2] THEN history_item[v.vector] END) AS history, max(interacted AND NOT signal[2]) AS retracted
}
// After a retraction or an edit such as a merge, the user's vector is stale, and the sum of `history` replaces it.
WITH ask, v, CASE
  WHEN seed IS NOT NULL OR NOT coalesce(retracted OR user._edit_order >= v.order, false) THEN coalesce(seed, user)[v.vector]
  WHEN history <> [] THEN [d IN range(0, size(history[0]) - 1) | reduce(total = 0.0, row IN history | total + row[d])]
END AS vector, COLLECT {
  MATCH (user)-[r:INTERACTED|PASSED]->(excluded_item)
  WHERE r:INTERACTED OR r.types IS NULL OR any(type IN r.types WHERE type <> "impression")
  RETURN excluded_item.id
} + toStringList(ask.exclude) + coalesce(seed.id, []) AS out
WHERE vector IS NOT NULL
WITH ask, v, vector, out, COLLECT {
  // Oversample, to improve the recall of the index.
  CALL db.index.vector.queryNodes(v.index, 2 * ask.n + size(out) + 50, vector) YIELD node
  WHERE node.hidden IS NULL AND NOT node.id IN out
    AND (ask.kind IS NULL OR EXISTS { (node)-[:HAS]->(:Attribute {kind: ask.kind, value: toString(ask.value)}) })
  RETURN node
} AS found
WITH ask, v, vector, CASE WHEN size(found) >= ask.n THEN found ELSE COLLECT {
  MATCH (node:Item)
  WHERE node[v.vector] IS NOT NULL AND node.hidden IS NULL AND NOT node.id IN out
    AND (ask.kind IS NULL OR EXISTS { (node)-[:HAS]->(:Attribute {kind: ask.kind, value: toString(ask.value)}) })
  RETURN node
} END AS candidates
UNWIND COLLECT {
  UNWIND candidates AS other
  // Neo4j returns (1 + cosine) / 2.
  WITH other, 2 * vector.similarity.cosine(vector, other[v.vector]) - 1 AS score
  ORDER BY score DESC, other.id
  RETURN {other: other, score: score}
}[..ask.n] AS row
RETURN row.other.id AS item, row.other.title AS title, row.score AS score
