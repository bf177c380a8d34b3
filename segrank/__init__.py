"""Search and rerank that returns the true boosted top K."""
