// An item's neighbourhood as a graph: a sample of its users, their most common items, and its attributes.
//
// `capped` is true when the item has more users than are drawn.
WITH {
  item: null,       // an id in quotes
  max_users: 15,    // the number of users to draw
  n: 8              // the number of their other items to draw
} AS ask
MATCH (seed:Item {id: toString(ask.item)})
WITH ask, seed, COUNT { (seed)<-[:INTERACTED]-() } > ask.max_users AS capped, COLLECT {
  MATCH (seed)<-[:INTERACTED]-(user)
  ORDER BY user.sample, user.id
  RETURN user
}[..ask.max_users] AS users
CALL (seed, users) {
  UNWIND users AS user
  MATCH (user)-[:INTERACTED]->(other)
  WHERE other <> seed AND other.hidden IS NULL
  WITH other, count(*) AS shared
  ORDER BY shared DESC, other.id
  RETURN collect(other) AS ranked
}
WITH seed, capped, users, ranked[..ask.n] AS others
CALL (seed, users, others) {
  UNWIND users AS user
  UNWIND [seed] + others AS shown_item
  MATCH path = (user)-[:INTERACTED]->(shown_item)
  RETURN path
  UNION ALL
  MATCH path = (seed)-[:HAS]->()
  RETURN path
}
RETURN path, capped
