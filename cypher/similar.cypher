// Items similar to an item, or its substitutes or complements, from the lists that a trained model has published.
WITH {
  item: null,       // an id in quotes
  model: "swing",   // a trained model with neighbour lists
  relation: null,   // "substitutes" or "complements", which the model "auto" has
  n: 10,            // the number of rows to return
  exclude: []       // item ids to exclude
} AS ask
MATCH (model:Model {name: ask.model})
MATCH (v:Version {uuid: model.live})
MATCH (seed:Item {id: toString(ask.item)})
// The version's node names the two properties that hold its live lists, best first.
WITH ask, v, seed, CASE WHEN ask.relation <> v.kind THEN ask.relation + "_" ELSE "" END AS prefix
WITH ask, coalesce(seed[v[prefix + "neighbors"]], []) AS ids, seed[v[prefix + "scores"]] AS scores
UNWIND COLLECT {
  UNWIND range(0, size(ids) - 1) AS k
  MATCH (other:Item {id: ids[k]})
  WHERE other.hidden IS NULL AND NOT other.id IN toStringList(ask.exclude)
  ORDER BY k
  RETURN {other: other, score: scores[k]}
}[..ask.n] AS row
RETURN row.other.id AS item, row.other.title AS title, row.score AS score
