"""All Neo4j access: the driver, the schema, readers, writers and the model registry."""
