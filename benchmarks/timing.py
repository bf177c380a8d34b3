"""How every engine is timed, and the ways in which segrank's client is driven."""

import asyncio
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from segrank.client.aio import AsyncCollection
from segrank.client.collection import Collection
from segrank.client.hits import Hits

T = TypeVar("T")
Requests = Sequence[dict[str, Any]]

CALLERS = 64


def timed(run: Callable[[], T], seconds: float) -> tuple[float, T]:
    """Repeat until `seconds` have passed. Return the median time, and the last result."""
    times: list[float] = []
    while True:
        started = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - started)
        if sum(times) >= seconds:
            return statistics.median(times), result


def _threads(collection: Collection, requests: Requests) -> list[Hits]:
    results: dict[int, Hits] = {}
    places = iter(range(len(requests)))

    def call(_: int) -> None:
        for place in places:
            results[place] = collection.search(requests[place])

    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(call, range(CALLERS)))
    return [results[place] for place in range(len(requests))]


def _tasks(collection: Collection, requests: Requests) -> list[Hits]:
    results: dict[int, Hits] = {}
    places, mirror = iter(range(len(requests))), AsyncCollection(collection)

    async def call() -> None:
        for place in places:
            results[place] = await mirror.search(requests[place])

    async def call_together() -> None:
        await asyncio.gather(*(call() for _ in range(CALLERS)))

    asyncio.run(call_together())
    return [results[place] for place in range(len(requests))]


DRIVERS: dict[str, Callable[[Collection, Requests], list[Hits]]] = {
    "search_many": Collection.search_many,
    "threads": _threads,
    "asyncio": _tasks,
}


def throughput(
    collection: Collection, requests: Requests, seconds: float, driver: str = "search_many"
) -> tuple[float, list[Any]]:
    """Return requests a second, and each answer's ids."""
    pass_s, ids = timed(lambda: [hits.ids for hits in DRIVERS[driver](collection, requests)], seconds)
    return len(requests) / pass_s, ids


def median_ms(calls: Sequence[Callable[[], object]]) -> float:
    """Make the calls one at a time."""
    return 1000 * statistics.median(timed(call, 0)[0] for call in calls)
