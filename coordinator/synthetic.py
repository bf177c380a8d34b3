"""Hands the writing of synthetic segments to the workers."""

from collections import Counter
from typing import Any

from segrank.coordinator.routing import Router
from segrank.ranking.errors import Unavailable


class Generation:
    """Calls the workers directly: the router would repeat so long a call elsewhere, and suspend its worker."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self._running: Counter[str] = Counter()

    async def generate(self, **arguments: Any) -> Any:
        serving = [link for link in self._router.workers if link.name not in self._router.pool.down]
        if not serving:
            raise Unavailable("no worker is in service to generate a segment")
        link = min(serving, key=lambda link: self._running[link.name])
        self._running[link.name] += 1
        try:
            return await link.call("generate", arguments)
        finally:
            self._running[link.name] -= 1
