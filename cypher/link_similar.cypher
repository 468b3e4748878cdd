// Write SIMILAR relationships from a trained model, for viewing in Browser. Requires --write.
//
// It replaces the relationships of the same model, and n: 0 only deletes them. Training does not refresh them.
// It commits in batches, so in Browser prefix it with :auto.
WITH {
  model: "swing",   // a trained model with neighbour lists or vectors
  n: 5              // the number of relationships per item
} AS ask
MATCH (model:Model {name: ask.model})
MATCH (v:Version {uuid: model.live})
MATCH (seed:Item)
CALL (ask, v, seed) {
  CALL (v, seed) {
    MATCH (seed)-[old:SIMILAR {model: v.model}]->()
    DELETE old
  }
  WITH CASE WHEN v.neighbors IS NOT NULL THEN COLLECT {
    WITH coalesce(seed[v.neighbors], []) AS ids, seed[v.scores] AS scores
    UNWIND range(0, size(ids[..ask.n]) - 1) AS k
    MATCH (other:Item {id: ids[k]})
    ORDER BY k
    RETURN {other: other, score: scores[k]}
  } WHEN v.vector IS NOT NULL AND seed[v.vector] IS NOT NULL THEN COLLECT {
    CALL db.index.vector.queryNodes(v.index, ask.n + 50, seed[v.vector]) YIELD node, score
    WHERE node <> seed
    ORDER BY score DESC, node.id
    RETURN {other: node, score: 2 * score - 1}
  }[..ask.n] ELSE [] END AS best
  UNWIND range(0, size(best) - 1) AS k
  WITH k, best[k].other AS other, best[k].score AS score
  CREATE (seed)-[:SIMILAR {model: v.model, version: v.number, rank: k + 1, score: score}]->(other)
  RETURN count(*) AS made
} IN TRANSACTIONS OF 1000 ROWS
RETURN ask.model AS model, sum(made) AS relationships
