"""Milvus's gRPC and REST protocols, translated to the one request model and the public client."""
