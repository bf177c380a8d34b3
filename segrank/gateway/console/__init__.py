"""One page on which to try rules and fusion weights, and to see what they do."""

from segrank.gateway.console.router import console_router

__all__ = ["console_router"]
