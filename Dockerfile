# graphrec, for a Neo4j that NEO4J_URI names. See docs/serving.md.
FROM python:3.15-slim

# LightGBM needs OpenMP's library.
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /source/
COPY cypher /source/cypher
COPY graphrec /source/graphrec
RUN pip install --no-cache-dir /source && rm -rf /source && useradd --create-home graphrec

USER graphrec
WORKDIR /home/graphrec
EXPOSE 8000
# Not urllib, which would go through any proxy that Docker names in the environment.
HEALTHCHECK --interval=10s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000, timeout=8); c.request('GET', '/health'); assert c.getresponse().status == 200"]
ENTRYPOINT ["graphrec"]
# It refuses to start without GRAPHREC_API_KEY.
CMD ["serve", "--host", "0.0.0.0"]
