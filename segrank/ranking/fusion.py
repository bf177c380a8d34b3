"""Ranked lists, and how they are merged and fused. Ties always go to the smaller key."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segrank.ranking.native import Array, Record, inlined, kernel
from segrank.ranking.request import RRF, Weighted
from segrank.ranking.rules import Rules
from segrank.ranking.scoring import L2, METRIC_CODES, NO_METRIC, normalized

# `key` is the primary key, or for string keys its rank among those in hand. `segment` and `row` say where the row is.
HIT = np.dtype([("score", "f8"), ("raw", "f8"), ("key", "i8"), ("segment", "i4"), ("row", "i4")])

_RECIPROCAL_RANK, _MIN_MAX, _BY_METRIC = range(3)
_SHARE = np.dtype([("method", "i8"), ("weight", "f8"), ("k", "f8"), ("metric", "i8")])


class Fused(NamedTuple):
    """`parts[i, s]` is what stream s added to hit i, and `ranks[i, s]` its rank there (from 1; 0 if absent)."""

    hits: Array
    parts: Array
    ranks: Array


def best_first(hits: Array, sign: float) -> Array:
    """Return the order of hits by falling `sign × score`, then rising key."""
    return np.lexsort((hits["key"], -sign * hits["score"]))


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
    return np.array(shares, _SHARE)


@inlined
def _precedes(one: Record, other: Record, sign: float) -> bool:
    return bool(sign * one.score > sign * other.score or (one.score == other.score and one.key < other.key))


@kernel
def merge_top_k(hits: Array, starts: Array, ends: Array, limits: Array, signs: Array) -> tuple[Array, Array]:
    """For each list i, merge the sorted runs hits[starts[i, j]:ends[i, j]]. Return the lists and their offsets."""
    merged, offsets = np.empty(len(hits), HIT), np.zeros(len(limits) + 1, np.int64)
    size = 0
    for index in range(len(limits)):
        heads = starts[index]
        for _ in range(limits[index]):
            best = -1
            for run in range(len(heads)):
                if heads[run] < ends[index, run] and (best < 0 or _precedes(hits[heads[run]], hits[heads[best]], signs[index])):
                    best = run
            if best < 0:
                break
            merged[size] = hits[heads[best]]
            heads[best] += 1
            size += 1
        offsets[index + 1] = size
    return merged[:size], offsets


@inlined
def _share(rule: Record, stream: Array, position: int) -> float:
    """Reciprocal rank fusion is from Cormack et al., 2009. Min-max gives 1 to a stream without a range."""
    score, best, worst = stream[position].score, stream[0].score, stream[len(stream) - 1].score
    if rule.method == _RECIPROCAL_RANK:
        return np.float64(rule.weight / (rule.k + (position + 1)))
    if rule.method == _MIN_MAX:
        return np.float64(rule.weight * (1.0 if best == worst else (score - worst) / (best - worst)))
    return np.float64(rule.weight * normalized(score, rule.metric))


@kernel
def _fuse(hits: Array, sizes: Array, rules: Array) -> tuple[Array, Array, Array]:
    fused = np.empty(len(hits), HIT)
    parts, ranks = np.zeros((len(hits), len(sizes))), np.zeros((len(hits), len(sizes)), np.int32)
    bits = 2
    while 1 << bits < 2 * len(hits):
        bits += 1
    slots = np.full(1 << bits, -1, np.int32)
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
            parts[at, index], ranks[at, index] = _share(rules[index], stream, position), position + 1
            fused[at].score += parts[at, index]
            fused[at].raw = fused[at].score
    return fused[:count], parts[:count], ranks[:count]


def fuse(streams: Sequence[Array], rules: Array) -> Fused:
    """Sum the shares of whole ranked lists, in stream order. The result is not sorted."""
    hits = np.concatenate([stream.view(np.uint8) for stream in streams]).view(HIT)
    return Fused(*_fuse(hits, np.array([len(stream) for stream in streams]), rules))
