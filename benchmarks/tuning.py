"""Finds a peer's fastest setting that reaches the recall target, on the very queries that it is then measured with."""

import math
import time
from typing import Any

from benchmarks.engines.peer import Ladder, Peer, Setting
from benchmarks.truth import Truth
from benchmarks.workloads import MEASURED

RECALL = 0.99
_SLOWEST_S = 0.03
"""For one query. A setting slower than this is far behind the float32 scan."""
_LEVEL_STEPS = 4
"""A ladder whose recall stays the same for this many steps is held back by another setting."""
_CHUNKS = (slice(0, 40), slice(40, 120), slice(120, 300), slice(300, 600), slice(600, None))


def _try(peer: Peer, workload: str, setting: Setting, truth: Truth) -> tuple[float, float]:
    """Return recall and CPU seconds a query. Stops as soon as the target is out of reach, or as good as."""
    allowed = (1 - RECALL) * truth.wanted(MEASURED)
    found = wanted = asked = 0
    cpu_s = 0.0
    for chunk in _CHUNKS:
        queries = MEASURED[chunk]
        answer = peer.prepare(workload, setting, queries)
        started = time.process_time()
        answers = answer()
        cpu_s += time.process_time() - started
        found, wanted, asked = found + truth.found(queries, answers), wanted + truth.wanted(queries), queries.stop
        expected = (1 - RECALL) * wanted
        if wanted - found > min(allowed, expected + 4 * math.sqrt(expected)):
            break
    return found / wanted, cpu_s / asked


def _search(peer: Peer, workload: str, ladders: list[Ladder]) -> dict[str, Any]:
    truth = Truth(peer.corpus, workload)
    peer.prepare(workload, ladders[0][0], MEASURED[:8])()
    closest: dict[str, Any] = {"recall": 0.0}
    best, best_s = None, _SLOWEST_S
    for ladder in ladders:
        place, recalls = 0, []
        while place < len(ladder):
            recall, query_s = _try(peer, workload, ladder[place], truth)
            tried = {"setting": ladder[place], "recall": recall}
            closest = max(closest, tried, key=lambda one: one["recall"])
            if recall >= RECALL and query_s < best_s:
                best, best_s = tried, query_s
            recalls.append(recall)
            if recall >= RECALL or query_s > best_s or recalls[-_LEVEL_STEPS:].count(recall) == _LEVEL_STEPS:
                break
            # Misses never fall tenfold within three steps.
            place += 3 if recall < 0.9 else 1
    return best or closest


def tune(peer: Peer, name: str, workload: str) -> dict[str, dict[str, Any]]:
    """Return each method's `setting` and `recall`. A method that cannot reach the target gives its closest."""
    chosen = {}
    for place, (method, ladders) in enumerate(peer.methods(workload).items()):
        if sum(map(len, ladders)) == 1:
            chosen[method] = {"setting": ladders[0][0]}
        else:
            file = f"tuned-{name}-{workload}-{place}"
            chosen[method] = peer.corpus.cached_json(file, lambda own=ladders: _search(peer, workload, own))
    return chosen
