"""The HTTP baseline: each request only reads the user's history from Neo4j, with the sync or the async driver."""

import os

import neo4j
from fastapi import FastAPI
from fastapi.responses import JSONResponse

QUERY, URI = os.environ["QUERY"], os.environ["NEO4J_URI"]
DRIVER_OPTIONS = {
    "auth": ("neo4j", os.environ["NEO4J_PASSWORD"]),
    "notifications_min_severity": "OFF",
    "telemetry_disabled": True,
}
SESSION_OPTIONS = {"database": "neo4j", "default_access_mode": neo4j.READ_ACCESS}

app = FastAPI(telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False})
sync_driver = neo4j.GraphDatabase.driver(URI, **DRIVER_OPTIONS)
async_driver = neo4j.AsyncGraphDatabase.driver(URI, **DRIVER_OPTIONS)


@app.get("/threads")
def get_history_sync(user: str) -> JSONResponse:
    with sync_driver.session(**SESSION_OPTIONS) as session:
        return JSONResponse(session.run(QUERY, user=user).single()["items"][:10])


@app.get("/async")
async def get_history_async(user: str) -> JSONResponse:
    async with async_driver.session(**SESSION_OPTIONS) as session:
        return JSONResponse((await (await session.run(QUERY, user=user)).single())["items"][:10])
