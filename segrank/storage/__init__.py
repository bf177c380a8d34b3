"""Segment files, manifests and commits."""
