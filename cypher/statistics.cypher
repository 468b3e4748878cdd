// The graph's counts, degree statistics and hubs.
WITH {
  n: 5              // the number of hubs to list
} AS ask
CALL () {
  MATCH (user:User)
  WITH COUNT { (user)-[:INTERACTED]->() } AS items
  RETURN count(*) AS users, sum(items) AS pairs, percentileDisc(items, 0.5) AS per_user, max(items) AS max_user_degree
}
CALL () {
  MATCH (item:Item)
  WITH item, COUNT { (item)<-[:INTERACTED]-() } AS degree
  ORDER BY degree DESC, item.id
  RETURN count(*) AS items, count(item.hidden) AS hidden, count(CASE degree WHEN 0 THEN 1 END) AS cold,
         percentileDisc(degree, 0.5) AS per_item, collect(item) AS hubs
}
CALL () {
  MATCH ()-[r:INTERACTED]->()
  RETURN sum(r.count) AS events
}
UNWIND [
  ["users", users],
  ["items", items],
  ["hidden items", hidden],
  ["items with no user", cold],
  ["events", events],
  ["user-item pairs", pairs],
  ["passed pairs", COUNT { ()-[:PASSED]->() }],
  ["median items for a user", per_user],
  ["most items for a user", max_user_degree],
  ["median users for an item", per_item],
  ["attributes", COUNT { (:Attribute) }],
  ["follows", COUNT { ()-[:FOLLOWS]->() }],
  ["links", COUNT { ()-[:LINKED]->() }],
  ["trained models", COUNT { (m:Model) WHERE m.live IS NOT NULL }]
] + [hub IN hubs[..ask.n] | ["users of " + toString(coalesce(hub.title, hub.id)), COUNT { (hub)<-[:INTERACTED]-() }]] AS row
RETURN row[0] AS statistic, row[1] AS value
