"""One shard: scans with the rules fused in, partial top-K lists and row fetch."""
