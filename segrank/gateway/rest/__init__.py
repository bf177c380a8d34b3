"""HTTP: Milvus's REST v2, our own request model, health and metrics."""
