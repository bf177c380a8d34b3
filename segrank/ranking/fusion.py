"""Ranked lists, and how they are merged and fused. Ties always go to the smaller key."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from segrank.ranking.native import Array, Record, inlined, kernel
from segrank.ranking.request import RRF, Weighted
from segrank.ranking.rules import Rules
from segrank.ranking.schema import Key
from segrank.ranking.scoring import L2, METRIC_CODES, NO_METRIC, normalized

# `key` is the primary key, or for string keys its rank among those in hand. `segment` and `row` say where the row is.
HIT = np.dtype([("score", "f8"), ("raw", "f8"), ("key", "i8"), ("segment", "i4"), ("row", "i4")])

_FEW = 64
"""Up to this many winners, inserting each hit among them beats sorting all."""
_RECIPROCAL_RANK, _MIN_MAX, _BY_METRIC = range(3)
_SUM, _MAX, _AVG = range(3)
_SHARE = np.dtype([("method", "i8"), ("weight", "f8"), ("k", "f8"), ("metric", "i8"), ("fold", "i8")])


class Ranked(NamedTuple):
    """Hits, best first. With string keys, a hit's `key` is its place in `names`."""

    hits: Array
    names: list[str] | None = None

    def ids(self) -> list[Key]:
        keys: list[Any] = self.hits["key"].tolist()
        return keys if self.names is None else [self.names[key] for key in keys]


class Fused(NamedTuple):
    """A hit's `raw` keeps its fused score. `values[i, s]` is what stream s added to hit i, before its weight."""

    hits: Array
    values: Array


def key_order(keys: pa.ChunkedArray) -> tuple[Array, list[str] | None]:
    """Return integers that sort as the keys do. For strings these are ranks, and the distinct strings come too."""
    if pa.types.is_integer(keys.type):
        return keys.to_numpy(), None
    distinct = keys.combine_chunks().dictionary_encode()
    order = pc.sort_indices(distinct.dictionary).to_numpy()
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order))
    return ranks[distinct.indices.to_numpy()], distinct.dictionary.take(order).to_pylist()


def joined(lists: Sequence[Array]) -> Array:
    """Concatenate hits. As bytes, because numpy is slow to compare record types."""
    return np.frombuffer(bytearray().join([hits.tobytes() for hits in lists]), HIT)


def share_rules(fusion: RRF | Weighted, streams: Sequence[Rules]) -> Array:
    """Decide, once for a plan, how each stream's scores turn into its share of the fused score."""
    shares = []
    for rules, weight in zip(streams, fusion.weights or [1.0] * len(streams), strict=True):
        metric = METRIC_CODES[rules.unmapped_metric]
        if isinstance(fusion, RRF):
            shares.append((_RECIPROCAL_RANK, weight, fusion.k, NO_METRIC))
        elif fusion.norm_score == "minmax":
            shares.append((_MIN_MAX, weight, 0.0, NO_METRIC))
        else:
            shares.append((_BY_METRIC, weight, 0.0, metric if fusion.norm_score or metric == L2 else NO_METRIC))
    fold = _SUM if isinstance(fusion, RRF) else {"sum": _SUM, "max": _MAX, "avg": _AVG}[fusion.score_mode]
    return np.array([(*share, fold) for share in shares], _SHARE)


@inlined
def _precedes(one: Record, other: Record, sign: float) -> bool:
    return bool(sign * one.score > sign * other.score or (one.score == other.score and one.key < other.key))


@kernel
def _best_few(hits: Array, sign: float, limit: int) -> Array:
    order, size = np.empty(limit + 1, np.int64), 0
    for index in range(len(hits)):
        at = size
        while at and _precedes(hits[index], hits[order[at - 1]], sign):
            order[at] = order[at - 1]
            at -= 1
        order[at] = index
        size = min(size + 1, limit)
    return order[:size]


def best_first(hits: Array, sign: float, limit: int | None = None) -> Array:
    """Return the positions of the best hits, by falling `sign × score` and then rising key."""
    limit = len(hits) if limit is None else limit
    return _best_few(hits, sign, limit) if limit <= _FEW else np.lexsort((hits["key"], -sign * hits["score"]))[:limit]


@kernel
def merge_top_k(hits: Array, starts: Array, counts: Array, limits: Array, signs: Array) -> tuple[Array, Array]:
    """Merge sorted runs: list i has counts[r, i] hits from starts[r, i].

    Return the lists one after another, and how many hits were taken from each run.
    """
    merged, taken, size = np.empty(len(hits), HIT), np.zeros(counts.shape, np.int64), 0
    for index in range(len(limits)):
        for _ in range(limits[index]):
            best = best_at = -1
            for run in range(len(counts)):
                at = starts[run, index] + taken[run, index]
                if taken[run, index] < counts[run, index] and (
                    best < 0 or _precedes(hits[at], hits[best_at], signs[index])
                ):
                    best, best_at = run, at
            if best < 0:
                break
            merged[size] = hits[best_at]
            taken[best, index] += 1
            size += 1
    return merged[:size], taken


@inlined
def _unweighted_share(rule: Record, stream: Array, position: int) -> float:
    """Reciprocal rank fusion is from Cormack et al., 2009. Min-max gives 1 to a stream without a range."""
    score, best, worst = stream[position].score, stream[0].score, stream[len(stream) - 1].score
    if rule.method == _RECIPROCAL_RANK:
        return 1.0 / np.float64(rule.k + (position + 1))
    if rule.method == _MIN_MAX:
        return 1.0 if best == worst else np.float64(score - worst) / (best - worst)
    return normalized(score, rule.metric)


@kernel
def _fuse(hits: Array, sizes: Array, rules: Array) -> tuple[Array, Array]:
    fused = np.empty(len(hits), HIT)
    values = np.zeros((len(hits), len(sizes)))
    bits = 2
    while 1 << bits < 2 * len(hits):
        bits += 1
    slots = np.full(1 << bits, -1, np.int32)
    holders = np.zeros(len(hits), np.int64)
    count = start = 0
    for index in range(len(sizes)):
        stream = hits[start : start + sizes[index]]
        start += len(stream)
        for position in range(len(stream)):
            key = stream[position].key
            slot = np.int64(np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits))
            while slots[slot] >= 0 and fused[slots[slot]].key != key:
                slot = (slot + 1) % len(slots)
            if slots[slot] < 0:
                slots[slot] = count
                fused[count] = stream[position]
                fused[count].score = 0.0
                count += 1
            at = slots[slot]
            values[at, index] = _unweighted_share(rules[index], stream, position)
            share, fold = rules[index].weight * values[at, index], rules[index].fold
            holders[at] += 1
            if fold != _MAX:
                fused[at].score += share
            elif holders[at] == 1 or share > fused[at].score:
                fused[at].score = share
    for at in range(count):
        fused[at].score /= holders[at] if rules[0].fold == _AVG else 1
        fused[at].raw = fused[at].score
    return fused[:count], values[:count]


def fuse(streams: Sequence[Array], rules: Array) -> Fused:
    """Sum the shares of whole ranked lists, in stream order. The result is not sorted."""
    return Fused(*_fuse(joined(streams), np.array([len(stream) for stream in streams]), rules))
