# The official Neo4j image, as a server of your own, and graphrec in front of it. See docs/serving.md.
#
#   export NEO4J_URI=bolt://127.0.0.1:7687 NEO4J_PASSWORD=...   # eight characters or more, and no slash
#   docker compose up --wait neo4j                              # the database alone
#   GRAPHREC_API_KEY=... docker compose up --wait               # with the API and the page; 16 characters or more
services:
  neo4j:
    image: neo4j:2026.11.0-community
    restart: unless-stopped
    ports:
      - "127.0.0.1:7474:7474"
      - "127.0.0.1:7687:7687"
    environment:
      NEO4J_AUTH: "neo4j/${NEO4J_PASSWORD:?Set NEO4J_PASSWORD to eight characters or more}"
      NEO4J_dbms_usage__report_enabled: "false"
      NEO4J_dbms_fleet__manager_enabled: "false"
      NEO4J_server_fleet__discovery_enabled: "false"  # by default it broadcasts on the local network
      NEO4J_db_query_default__language: CYPHER_5
      NEO4J_db_format: aligned  # block format makes long histories slow to read; see docs/database.md
      NEO4J_client_allow__telemetry: "false"
      # Browser calls outside hosts even with telemetry off. This policy ends that.
      NEO4J_dbms_security_http__static__content__security__policy__header: >-
        default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; base-uri 'none';
        object-src 'none'; frame-ancestors 'none'; connect-src 'self' ws://127.0.0.1:7687 ws://localhost:7687
      NEO4J_server_memory_heap_max__size: "${GRAPHREC_HEAP:-2g}"
      NEO4J_server_memory_pagecache_size: "${GRAPHREC_PAGE_CACHE:-1g}"
    volumes:
      - data:/data
    healthcheck:
      test: ["CMD", "wget", "--quiet", "--output-document=/dev/null", "http://127.0.0.1:7474"]
      interval: 5s
      retries: 30

  graphrec:
    build: .
    restart: unless-stopped
    depends_on:
      neo4j:
        condition: service_healthy
    ports:
      - "127.0.0.1:8000:8000"
    environment:
      NEO4J_URI: bolt://neo4j:7687
      NEO4J_PASSWORD: "${NEO4J_PASSWORD}"
      GRAPHREC_API_KEY: "${GRAPHREC_API_KEY:-}"  # graphrec checks it, so the database can start without one
    stop_grace_period: 25s  # requests under way get 20
    cap_drop: [ALL]

volumes:
  data:
