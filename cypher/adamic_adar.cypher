// Related items or recommendations by Adamic/Adar, without a trained model.
//
// Each common user of two items contributes 1 / ln(that user's item count).
// Set one of `item`, `user` and `items`.
WITH {
  item: null,       // a quoted item id, for similar items
  user: null,       // or a user's id, for their recommendations
  items: [],        // or item ids, oldest first, to use as the history
  n: 10,            // the number of rows to return
  exclude: [],      // item ids to exclude
  hidden: false,    // true includes hidden items
  cut: null,        // use only events before this time: "2024-05-31", or UTC milliseconds
  history: 10,      // the number of latest history items to sum over; null for all
  neighbors: 100,   // the number of neighbors per history item
  damping: 0.0,     // popularity penalty: a score is divided by (the item's user count / damp_from) ^ damping
  damp_from: 50,    // items with at most this user count are not damped
  max_users: 2000   // an item with more users is scored from a sample of this many; null for no cap
} AS ask
WITH ask, CASE WHEN ask.cut IS :: STRING THEN datetime(ask.cut).epochMillis ELSE ask.cut END AS cut
CALL (ask, cut) {
  // The history, latest first. An event with no time is older than any other.
  // An item is excluded from the history if its latest non-impression event is passed.
  CALL (ask, cut) {
    MATCH (:User {id: toString(ask.user)})-[r:INTERACTED|PASSED]->(history_item)
    UNWIND [k IN range(0, r.count - 1) WHERE (r:INTERACTED OR coalesce(r.types[k], "") <> "impression")
                                         AND coalesce(r.times[k] < cut, true)] AS k
    WITH history_item, max([coalesce(r.times[k], -4611686018427387904), r.order[k], r:INTERACTED]) AS signal
    WHERE signal[2]
    ORDER BY signal DESC
    RETURN collect(history_item) AS user_items
  }
  WITH COLLECT {
    UNWIND reverse(ask.items + [ask.item]) AS id
    MATCH (history_item:Item {id: toString(id)})
    RETURN DISTINCT history_item
  } + user_items AS history
  RETURN history, COLLECT {
    MATCH (:User {id: toString(ask.user)})-[r:PASSED]->(refused)
    WHERE any(k IN range(0, r.count - 1) WHERE coalesce(r.types[k], "") <> "impression"
                                           AND coalesce(r.times[k] < cut, true))
    RETURN refused
  } AS passed
}
CALL (ask, cut, history, passed) {
  UNWIND history[..coalesce(ask.history, size(history))] AS seed
  CALL (ask, cut, seed) {
    // The seed's users in deterministic sample order. `max_users` takes a prefix.
    WITH COLLECT {
      MATCH (seed)<-[r:INTERACTED]-(user)
      WHERE cut IS NULL OR coalesce(r.first < cut, true)
      WITH user, CASE WHEN cut IS NULL THEN COUNT { (user)-[:INTERACTED]->() }
                      ELSE COUNT { (user)-[e:INTERACTED]->() WHERE coalesce(e.first < cut, true) } END AS degree
      WHERE degree >= 2
      ORDER BY user.sample, user.id
      RETURN {user: user, weight: 1 / log(degree)}
    } AS all_users
    WITH all_users[..coalesce(ask.max_users, size(all_users))] AS sample, size(all_users) AS users
    CALL (ask, cut, seed, sample) {
      UNWIND sample AS member
      WITH member.user AS user, member.weight AS weight
      MATCH (user)-[r:INTERACTED]->(other)
      WHERE other <> seed AND (cut IS NULL OR coalesce(r.first < cut, true))
      RETURN other, sum(weight) AS score
    }
    WITH other, score, users > size(sample) AS capped, CASE
      WHEN ask.damping = 0 THEN 0
      WHEN cut IS NULL THEN COUNT { (other)<-[:INTERACTED]-() }
      ELSE COUNT { (other)<-[e:INTERACTED]-() WHERE coalesce(e.first < cut, true) }
    END * 1.0 / ask.damp_from AS relative_degree
    // Round, so that equal sums tie regardless of summation order.
    WITH other, round(score / CASE WHEN relative_degree > 1 THEN relative_degree ^ ask.damping ELSE 1 END * 1e10) / 1e10 AS score, capped
    ORDER BY score DESC, other.id
    RETURN collect({other: other, score: score}) AS related, max(capped) AS capped
  }
  UNWIND related[..ask.neighbors] AS row
  WITH row.other AS other, round(sum(row.score) * 1e10) / 1e10 AS score, max(capped) AS capped
  WHERE NOT (other IN history OR other IN passed OR other.id IN toStringList(ask.exclude))
    AND (ask.hidden OR other.hidden IS NULL)
  ORDER BY score DESC, other.id
  RETURN collect({other: other, score: score, capped: capped}) AS best
}
// `capped` is true where a score comes from a sample of an item's users.
UNWIND best[..ask.n] AS row
RETURN row.other.id AS item, row.other.title AS title, row.score AS score, row.capped AS capped
