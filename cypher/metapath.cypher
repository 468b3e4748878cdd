// Related items or recommendations along meta-paths, without a trained model.
//
// A path names the types of its nodes: item, user, or an attribute's kind, with _ for any hyphen in it.
// `follows` or a link kind may appear between two types. The prefix ~ reverses its direction:
//   item-director-item    user-follows-user-item    item-tag-parent-tag-~parent-tag-item
// Set one of `item`, `user` and `items`.
WITH {
  item: null,       // a quoted item id, for similar items
  user: null,       // or a user's id, for their recommendations
  items: [],        // or item ids, oldest first, to use as the history
  paths: ["item-user-item"], // paths that start at an item are summed over the history
  weights: [],      // one per path; the default is 1
  measure: "walk",  // or "count", "hetesim", or "pathsim" for a symmetric path
  n: 10,            // the number of rows to return
  exclude: [],      // item ids to exclude
  hidden: false,    // true includes hidden items
  cut: null,        // use only events before this time: "2024-05-31", or UTC milliseconds
  history: 20,      // the number of latest history items to sum over; null for all
  neighbors: 200,   // the number of neighbors per history item
  max_degree: 2000  // the maximum number of edges to follow from a node; null for all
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
    MATCH (:User {id: toString(ask.user)})-[r:PASSED]->(passed_item)
    WHERE any(k IN range(0, r.count - 1) WHERE coalesce(r.types[k], "") <> "impression"
                                           AND coalesce(r.times[k] < cut, true))
    RETURN passed_item
  } AS passed_items
}
CALL (ask, cut, history) {
  // Parse each path into steps.
  WITH CASE WHEN ask.paths IS :: STRING THEN split(toStringOrNull(ask.paths), ",") ELSE ask.paths END AS paths,
       CASE WHEN ask.weights IS :: STRING THEN split(toStringOrNull(ask.weights), ",")
            ELSE [] + ask.weights END AS weights,
       COLLECT { MATCH (attribute:Attribute) RETURN DISTINCT replace(attribute.kind, "-", "_") }
            + ["item", "user"] AS types
  UNWIND range(0, size(paths) - 1) AS path_index
  WITH coalesce(toFloat(weights[path_index]), 1) AS weight, types,
       split(paths[path_index], "-")[CASE WHEN paths[path_index] STARTS WITH "user-item-" THEN 1 ELSE 0 END..] AS tokens
  WHERE weight > 0 AND tokens[-1] = "item"
  WITH weight, tokens, [k IN range(0, size(tokens) - 1)
       WHERE tokens[k] IN types AND tokens[k] <> "follows"] AS node_offsets
  WITH weight, tokens[0] AS start_type, COLLECT {
    UNWIND range(0, size(node_offsets) - 2) AS k
    WITH k, tokens[node_offsets[k]] AS source, tokens[node_offsets[k + 1]] AS target,
         tokens[node_offsets[k] + 1..node_offsets[k + 1]][0] AS link
    WITH k, source, target, CASE WHEN source = "user" = target THEN coalesce(link, "follows") ELSE link END AS link
    WITH k, source, target, ltrim(link, "~") AS link, link STARTS WITH "~" AS is_reversed,
         CASE WHEN link IS NULL AND source <> target
              THEN ["link", "has", "event"][size([type IN [source, target] WHERE type IN ["item", "user"]])]
              ELSE "link" END AS edge_kind
    // An initial step starts before the path has reached an item or an attribute. No cap applies to it.
    WITH source, target, link, is_reversed, edge_kind,
         all(node_offset IN node_offsets[..k + 1] WHERE tokens[node_offset] = "user") AS is_initial
    RETURN {edge_kind: edge_kind, link: link, is_reversed: is_reversed, target_type: target, is_initial: is_initial,
            reverse_step: {edge_kind: edge_kind, link: link, is_reversed: NOT is_reversed,
                 target_type: source, is_initial: false},
            max_degree: CASE WHEN NOT is_initial THEN ask.max_degree END}
  } AS steps
  WITH weight, start_type, steps, size(steps) / 2 AS midpoint, size(steps) % 2 AS length_parity,
       ask.measure = "hetesim" AS is_hetesim,
       // The number of leading steps that divide their weight by the degree, as in a random walk.
       CASE ask.measure WHEN "walk" THEN size(steps) WHEN "hetesim" THEN (size(steps) + 1) / 2 ELSE 0 END
            AS normalized_step_count
  CALL (ask, cut, history, weight, start_type, steps, midpoint, length_parity, is_hetesim, normalized_step_count) {
    // Followed users' histories use the same rule as the user's: collect their retracted interactions.
    CALL (ask, cut, start_type, steps) {
      MATCH follow_path = (:User {id: toString(ask.user)})-[:FOLLOWS*0..2]->(friend)
      WHERE start_type = "user" AND steps[length(follow_path)].is_initial
        AND steps[length(follow_path)].edge_kind = "event"
      WITH DISTINCT friend
      MATCH (friend)-[negative:PASSED]->()<-[positive:INTERACTED]-(friend)
      UNWIND [positive, negative] AS signal_edge
      UNWIND [n IN range(0, signal_edge.count - 1)
           WHERE (signal_edge = positive OR coalesce(signal_edge.types[n], "") <> "impression")
             AND coalesce(signal_edge.times[n] < cut, true)] AS index
      WITH positive, max([coalesce(signal_edge.times[index], -4611686018427387904), signal_edge.order[index],
           signal_edge = positive]) AS signal
      WHERE NOT signal[2]
      RETURN collect(positive) AS retracted_edges
    }
    UNWIND CASE start_type WHEN "item" THEN history[..coalesce(ask.history, size(history))]
                           ELSE COLLECT { MATCH (user:User {id: toString(ask.user)}) RETURN user } END AS start_node
    // Expand one step at a time, because a single pattern cannot traverse an edge twice. An expansion adds `mass` to
    // each node in `next_nodes`, and `squared_norm` becomes the squared norm of the walk's vector at the midpoint.
    // Within reduce(), Neo4j allows no sum(), and 5.26 loses variables that share a name or reach a subquery in a CASE.
    WITH start_node, reduce(walk = {expansions: [{next_nodes: [start_node], mass: 1.0}]},
         step_index IN range(0, size(steps) - 1) | COLLECT {
      WITH COLLECT {
        UNWIND walk.expansions AS last_expansion
        UNWIND last_expansion.next_nodes AS reached_node
        ORDER BY reached_node
        RETURN [reached_node, last_expansion.mass]
      } AS sorted_entries
      WITH COLLECT {
        // Each run of the sorted list holds the masses that reached one node.
        WITH [i IN range(0, size(sorted_entries))
             WHERE i IN [0, size(sorted_entries)] OR sorted_entries[i][0] <> sorted_entries[i - 1][0]] AS run_offsets
        UNWIND range(1, size(run_offsets) - 1) AS j
        WITH sorted_entries[run_offsets[j - 1]][0] AS node,
             reduce(run_mass = 0, entry IN sorted_entries[run_offsets[j - 1]..run_offsets[j]]
                    | run_mass + entry[1]) AS node_mass
        // After the midpoint, HeteSim reverses the target's walk, so it also needs the previous step's edges.
        WITH node_mass, COLLECT {
          UNWIND [steps[step_index]] + CASE WHEN is_hetesim AND step_index > midpoint
               THEN [steps[step_index - 1].reverse_step] ELSE [] END AS step
          RETURN [(node)-[event_edge:INTERACTED]-(event_end) WHERE step.edge_kind = "event"
               AND (cut IS NULL OR coalesce(event_edge.first < cut, true))
                    AND NOT (step.is_initial AND event_edge IN retracted_edges) | event_end]
            + [(node)-[:HAS]-(has_end) WHERE step.edge_kind = "has" AND step.target_type =
                CASE WHEN has_end:Item THEN "item" WHEN has_end:User THEN "user"
                     ELSE replace(has_end.kind, "-", "_") END | has_end]
            + COLLECT {
              MATCH (node)-[link_edge:LINKED|FOLLOWS]-(link_end)
              WHERE step.edge_kind = "link"
                AND (step.link IS NULL OR step.link = replace(coalesce(link_edge.kind, "follows"), "-", "_")
                     AND (NOT link_edge.directed OR node = CASE WHEN step.is_reversed
                          THEN endNode(link_edge) ELSE startNode(link_edge) END))
                AND step.target_type = CASE WHEN link_end:Item THEN "item" WHEN link_end:User THEN "user"
                     ELSE replace(link_end.kind, "-", "_") END
              RETURN DISTINCT link_end
            }
        } AS adjacency_lists
        WITH node_mass, adjacency_lists[0] AS successors, size(adjacency_lists[0]) AS degree,
             coalesce(size(adjacency_lists[1]), 1) AS predecessor_count
        // A hub keeps its most popular items, or its first users in deterministic sample order.
        WITH node_mass, successors, degree, predecessor_count, COLLECT {
          UNWIND CASE WHEN degree > steps[step_index].max_degree THEN successors END AS successor
          WITH successor, COUNT { (successor)<-[:INTERACTED]-() } AS user_count,
               COUNT { (successor)<-[later_edge:INTERACTED]-()
                    WHERE cut IS NOT NULL AND later_edge.first >= cut } AS later_user_count
          ORDER BY user_count - later_user_count DESC, CASE WHEN successor:User THEN successor.sample END,
               coalesce(successor.id, successor.value)
          RETURN successor
        } AS ranked_successors
        RETURN {
          next_nodes: CASE WHEN ranked_successors = [] THEN successors
               ELSE ranked_successors[..steps[step_index].max_degree] END,
          mass: node_mass / predecessor_count
               / CASE WHEN degree > 0 AND step_index < normalized_step_count THEN degree ELSE 1 END,
          squared_norm: CASE WHEN length_parity = 0 THEN node_mass ^ 2
               WHEN degree > 0 THEN node_mass ^ 2 / degree ELSE 0 END,
          capped: ranked_successors <> []
        }
      } AS expansions
      RETURN {expansions: expansions,
           capped: coalesce(walk.capped, false) OR any(new_expansion IN expansions WHERE new_expansion.capped),
              squared_norm: CASE WHEN step_index = midpoint
                   THEN reduce(total = 0, norm_term IN expansions | total + norm_term.squared_norm)
                   ELSE walk.squared_norm END}
    }[0]) AS forward_walk
    CALL (start_node, forward_walk) {
      UNWIND forward_walk.expansions AS expansion
      WITH expansion.next_nodes AS next_nodes, expansion.mass AS mass
      UNWIND next_nodes AS target_item
      WITH target_item, sum(mass) AS mass
      RETURN target_item, {start_node: start_node, mass: mass,
           squared_norm: forward_walk.squared_norm, capped: forward_walk.capped} AS arrival
    }
    // The same squared norm from the target. Its first step is not divided by the degree, like the last above.
    WITH target_item, collect(arrival) AS arrivals
    WITH target_item, arrivals, CASE
      WHEN ask.measure IN ["count", "walk"] THEN 1
      WHEN size(steps) = 2 AND steps[1].edge_kind = "event" AND cut IS NULL THEN COUNT { (target_item)<-[:INTERACTED]-() }
    END AS known_squared_norm
    CALL (ask, cut, steps, midpoint, length_parity, is_hetesim, target_item, known_squared_norm) {
      WITH target_item AS walk_end WHERE known_squared_norm IS NULL
      UNWIND reduce(reverse_expansions = [{next_nodes: [walk_end], mass: 1.0}],
           reverse_index IN range(1, midpoint + length_parity) | COLLECT {
        UNWIND reverse_expansions AS reverse_expansion
        UNWIND reverse_expansion.next_nodes AS current_node
        WITH current_node, reverse_expansion.mass AS reverse_mass, steps[-reverse_index].reverse_step AS reverse_step
        WITH current_node, reverse_mass,
          [(current_node)-[reverse_event_edge:INTERACTED]-(event_start) WHERE reverse_step.edge_kind = "event"
               AND (cut IS NULL OR coalesce(reverse_event_edge.first < cut, true)) | event_start]
          + [(current_node)-[:HAS]-(has_start) WHERE reverse_step.edge_kind = "has" AND reverse_step.target_type =
              CASE WHEN has_start:Item THEN "item" WHEN has_start:User THEN "user"
                   ELSE replace(has_start.kind, "-", "_") END | has_start]
          + COLLECT {
            MATCH (current_node)-[reverse_link_edge:LINKED|FOLLOWS]-(link_start)
            WHERE reverse_step.edge_kind = "link"
              AND (reverse_step.link IS NULL
                   OR reverse_step.link = replace(coalesce(reverse_link_edge.kind, "follows"), "-", "_")
                   AND (NOT reverse_link_edge.directed OR current_node = CASE WHEN reverse_step.is_reversed
                        THEN endNode(reverse_link_edge) ELSE startNode(reverse_link_edge) END))
              AND reverse_step.target_type = CASE WHEN link_start:Item THEN "item" WHEN link_start:User THEN "user"
                   ELSE replace(link_start.kind, "-", "_") END
            RETURN DISTINCT link_start
          } AS predecessors
        RETURN {source_node: current_node, next_nodes: predecessors,
             mass: reverse_mass / CASE WHEN is_hetesim AND reverse_index > 1 AND predecessors <> []
                                       THEN size(predecessors) ELSE 1 END}
      }) AS expansion
      UNWIND expansion.next_nodes AS middle_node
      // On a middle step the walk ends on edges, so the masses are kept per edge.
      WITH middle_node, CASE WHEN length_parity = 1 THEN expansion.source_node END AS edge_source,
           sum(expansion.mass) AS mass
      RETURN sum(mass ^ 2) AS squared_norm
    }
    WITH target_item, arrivals, coalesce(known_squared_norm, squared_norm) AS target_squared_norm
    UNWIND arrivals AS arrival
    RETURN arrival.start_node AS start_node, target_item, arrival.capped AS capped,
           weight * arrival.mass * CASE ask.measure
      WHEN "count" THEN 1
      WHEN "walk" THEN 1
      WHEN "pathsim" THEN 2 / (arrival.squared_norm + target_squared_norm)
      WHEN "hetesim" THEN 1 / sqrt(arrival.squared_norm * target_squared_norm)
    END AS score
  }
  // Round, so that equal sums tie regardless of summation order.
  WITH start_node, target_item, floor(sum(score) * 1e10 + 0.5) / 1e10 AS score, max(capped) AS capped
  WHERE target_item <> start_node
  ORDER BY score DESC, target_item.id
  WITH start_node, collect({target_item: target_item, score: score}) AS scored_items, max(capped) AS capped
  RETURN collect({start_node: start_node, capped: capped,
                  scored_items:
                       CASE WHEN start_node:Item THEN scored_items[..ask.neighbors]
                            ELSE scored_items END}) AS neighbor_lists
}
// Add up the lists.
CALL (ask, history, passed_items, neighbor_lists) {
  UNWIND neighbor_lists AS neighbor_list
  UNWIND neighbor_list.scored_items AS row
  WITH row.target_item AS target_item, floor(sum(row.score) * 1e10 + 0.5) / 1e10 AS score,
       max(neighbor_list.capped) AS capped
  WHERE NOT (target_item IN history OR target_item IN passed_items OR target_item.id IN toStringList(ask.exclude))
    AND (ask.hidden OR target_item.hidden IS NULL)
  ORDER BY score DESC, target_item.id
  RETURN collect({target_item: target_item, score: score, capped: capped}) AS ranked_rows
}
// `capped` is true where a score omits some paths through a hub.
UNWIND ranked_rows[..ask.n] AS row
RETURN row.target_item.id AS item, row.target_item.title AS title, row.score AS score, row.capped AS capped
