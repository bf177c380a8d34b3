"""The exact answer without an engine: float32 matrix products over blocks of rows, for a batch of queries."""

from collections.abc import Callable, Sequence

import numpy as np

from benchmarks.engines.peer import Answers, Ladder, Peer, Setting
from benchmarks.workloads import DENSE, TOP, Weights

_FIRST_BLOCK, _LARGEST_BLOCK = 64, 4096
"""Blocks start small, because every row is a candidate until there is a tenth best to beat."""


class Engine(Peer):
    def methods(self, workload: str) -> dict[str, list[Ladder]]:
        return {"float32 scan": [[{}]]} if workload in DENSE else {}

    def prepare(self, workload: str, setting: Setting, queries: Sequence[int]) -> Callable[[], Answers]:
        vectors, weights, seeds = self.corpus.vectors, Weights(self.corpus, workload), np.array(queries)
        batch, largest = self.corpus.query_vectors[seeds], weights.largest

        def answer() -> Answers:
            best, ids = np.full((len(batch), TOP), -np.inf, np.float32), np.zeros((len(batch), TOP), np.int64)
            start = 0
            while start < len(vectors):
                stop = start + min(max(start, _FIRST_BLOCK), _LARGEST_BLOCK)
                raw = batch @ vectors[start:stop].T
                bounds = raw if workload == "plain" else raw * largest[start:stop]
                owners, rows = np.divmod(np.flatnonzero(bounds > best[:, -1:]), raw.shape[1])
                scores = np.append(best, raw[owners, rows] * weights.of(rows + start, seeds[owners]))
                owners = np.append(np.arange(len(batch)).repeat(TOP), owners)
                order = np.lexsort((-scores, owners))
                kept = order[owners[order].searchsorted(np.arange(len(batch)))[:, None] + np.arange(TOP)]
                best, ids, start = scores[kept], np.append(ids, rows + start)[kept], stop
            return list(ids.tolist())

        return answer
