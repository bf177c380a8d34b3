"""Requests, rankers and their arithmetic, filters and analyzers."""
