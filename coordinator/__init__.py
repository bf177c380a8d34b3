"""Plan, batch, route, merge, fuse and fetch."""
