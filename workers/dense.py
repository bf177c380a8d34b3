"""The bounded 8-bit scan: exact top K for COSINE, IP and L2, with the rules inside it.

Integer dot products and Cauchy-Schwarz give every row an upper bound on its raw score. Each query has a floor, the
highest bound known to be hopeless under its rules; only rows above it reach the collector.
"""

import math
from typing import NamedTuple

import numpy as np

from segrank.ranking.native import CACHE_LINE, Array, Record, inlined, kernel, prefetch, routine, view
from segrank.ranking.scoring import COSINE, L2
from segrank.storage import codes
from segrank.storage.codes import BIAS, CHUNK, ERROR, GROUP, NORM, ROUNDING, TINY, TRAILER_BYTES, quantize
from segrank.workers.collector import finish, is_eligible, is_hopeless, offer, ruled_of, segment_of, vector_norm
from segrank.workers.records import STRATUM
from segrank.workers.tile import (
    FLOOR,
    HEAD_BYTES,
    LANES,
    QUERY_ERROR,
    QUERY_NORM,
    QUERY_SCALE,
    ROWS,
    ZEROS_BYTES,
    lowest_bit,
    tile,
)

_FLOAT64_ROUNDING = 1e-11
_PREFETCH_TILES = 2
_SMALL_STRATA = 0.02
"""Strata that hold this share of a segment always get a pass of their own."""


class Workspace(NamedTuple):
    """A query's `words` are its column of a panel. `members` are the queries of the pass at hand."""

    width: int
    words: Array
    panels: Array
    members: Array
    starts: Array
    bounds: Array


@inlined
def query_stretch(query: Record) -> float:
    """The scan takes dot products with the query times this: nearness under L2 is 2 q·x - |x|² - |q|²."""
    if query.metric == COSINE:
        return 1.0 / np.float64(query.norm)
    return 2.0 if query.metric == L2 else 1.0


@kernel
def prepare(queries: Array) -> Workspace:
    """Round every query to 7 bits."""
    width = -(-queries[0].size // GROUP) * GROUP
    zeros_at = HEAD_BYTES // (4 * LANES)
    codes_at = zeros_at + -(-width // CHUNK) * ZEROS_BYTES // (4 * LANES)
    words = np.zeros((len(queries), codes_at + width // GROUP), np.int32)
    values = np.zeros(width)
    for index in range(len(queries)):
        query = queries[index]
        vector = view(query.values, query.size, np.float32)
        query.norm = vector_norm(vector)
        stretch = query_stretch(query)
        for at in range(len(vector)):
            values[at] = vector[at] * stretch
        rounded, head = words[index, codes_at:].view(np.int8), words[index, :zeros_at].view(np.float32)
        head[QUERY_SCALE], error, _ = quantize(values, codes.QUERY_LANE_NORM, codes.QUERY_LARGEST, rounded)
        head[QUERY_NORM] = query.norm * stretch * (1 + ROUNDING) + TINY
        head[QUERY_ERROR] = error + ROUNDING * head[QUERY_NORM]
        for at in range(width):
            words[index, zeros_at + 2 * (at // CHUNK) + (at >> 1 & 1)] -= codes.ZERO * rounded[at]
    size = -(-len(queries) // LANES) * LANES * words.shape[1]
    unaligned = np.zeros(size + CACHE_LINE // 4, np.int32)
    skip = -np.int64(unaligned.ctypes.data) % CACHE_LINE // 4
    members = np.empty(len(queries), np.int64)
    bounds = np.empty(ROWS * LANES, np.float32)
    return Workspace(width, words, unaligned[skip : skip + size], members, np.empty(ROWS, np.int64), bounds)


@routine
def enter_segment(query: Record, index: int) -> None:
    """Set what a row's bound lacks (`base`, give or take `slack`), and the range that any nearness here lies in."""
    segment = segment_of(query, index)
    vector, centre = view(query.values, query.size, np.float32), view(segment.centre, query.size, np.float64)
    product = square = 0.0
    for at in range(len(vector)):
        product += vector[at] * centre[at]
        square += centre[at] * centre[at]
    stretch = query_stretch(query)
    if query.metric == L2:
        query.base = 2.0 * product - square - query.norm**2
        query.slack = _FLOAT64_ROUNDING * (query.norm + math.sqrt(square)) ** 2 + TINY
        query.least, query.most = -((query.norm + segment.longest) ** 2) * (1 + ROUNDING) - TINY, 0.0
    else:
        query.base = stretch * product
        query.slack = _FLOAT64_ROUNDING * stretch * query.norm * math.sqrt(square) + TINY
        query.most = stretch * query.norm * segment.longest * (1 + ROUNDING) + TINY
        query.least = -query.most
    query.level, query.floor = 0, -np.inf


@inlined
def _stratum(query: Record, index: int, level: int) -> Record:
    ruled = ruled_of(query, index)
    return view(ruled.strata, ruled.stratum_count, STRATUM)[level]


@routine
def can_gain(query: Record, index: int, level: int) -> bool:
    """Could a row of this stratum, or of a later one, still enter the top K?"""
    ruled = ruled_of(query, index)
    if level >= ruled.stratum_count:
        return False
    return not is_hopeless(query, ruled, _stratum(query, index, level).box, query.most, query.threshold)


@inlined
def _panel(space: Workspace, member: int) -> int:
    return np.int64(space.panels.ctypes.data) + 4 * LANES * space.words.shape[1] * (member // LANES)  # type: ignore[return-value]


@routine
def _fill_panels(space: Workspace, queries: Array, members: int) -> None:
    size = space.words.shape[1]
    zeros_at, codes_at = HEAD_BYTES // (4 * LANES), size - space.width // GROUP
    for member in range(-(-members // LANES) * LANES):
        lane = member % LANES
        panel = view(_panel(space, member), LANES * size, np.int32)
        floor = np.inf
        if member < members:
            words = space.words[space.members[member]]
            floor = queries[space.members[member]].floor
            for at in range(size):
                # A chunk's two sums for one query lie next to each other, as its two 16-bit lanes do.
                paired = zeros_at <= at < codes_at
                panel[(at & ~1) * LANES + 2 * lane + (at & 1) if paired else at * LANES + lane] = words[at]
        view(_panel(space, member), HEAD_BYTES // 4, np.float32)[FLOOR * LANES + lane] = floor


@routine
def _consider(query: Record, index: int, row: int, bound: float, trailer: int, lane: int) -> None:
    """Handle a row whose bound is above the floor. `lane` is the address of the query's first word in its panel."""
    segment, ruled = segment_of(query, index), ruled_of(query, index)
    head = view(lane, FLOOR * LANES + 1, np.float32)
    high = bound + query.base + query.slack
    if is_hopeless(query, ruled, _stratum(query, index, query.level).box, high, query.threshold):
        head[FLOOR * LANES] = query.floor = max(query.floor, bound)
    elif is_eligible(segment, ruled, row):
        if query.level and view(ruled.levels, segment.rows, np.uint8)[row] < query.level:
            return
        stored = view(trailer, 4, np.float32)
        error = np.float64(head[QUERY_NORM * LANES]) * stored[ERROR] + np.float64(head[QUERY_ERROR * LANES]) * stored[NORM]
        offer(query, index, row, high - 2.0 * (error + query.slack + ROUNDING * abs(stored[BIAS])), high)


@routine
def scan_rows(space: Workspace, queries: Array, members: int, index: int, start: int, count: int, listed: int, gather: bool) -> None:
    """Run the first `members` of `space.members` over `count` rows of a segment.

    `listed`, if not 0, is the address of their row numbers. Their codes follow one another from the address `start`,
    or with `gather` lie at their row numbers.
    """
    if not members or not count:
        return
    _fill_panels(space, queries, members)
    rows, starts, stride = view(listed, count, np.int32), space.starts, space.width + TRAILER_BYTES
    starts_at, bounds_at = np.int64(starts.ctypes.data), np.int64(space.bounds.ctypes.data)
    for first in range(0, count, ROWS):
        for at in range(ROWS):
            position = min(first + at, count - 1)
            starts[at] = start + stride * (rows[position] if gather else position)
            position = min(position + _PREFETCH_TILES * ROWS, count - 1)
            ahead = start + stride * (rows[position] if gather else position)
            for line in range(ahead, ahead + stride + (CACHE_LINE - 1 if gather else 0), CACHE_LINE):
                prefetch(line)
        for member in range(0, members, LANES):
            panel = _panel(space, member)
            passed = tile(starts_at, space.width, panel, bounds_at)
            while passed:
                bit = lowest_bit(passed)
                passed &= passed - np.uint64(1)
                at, lane = bit // LANES, bit % LANES
                if first + at < count:
                    query = queries[space.members[member + lane]]
                    row = np.int64(rows[first + at]) if listed else first + at
                    _consider(query, index, row, np.float64(space.bounds[bit]), starts[at] + space.width, panel + 4 * lane)


@routine
def gather_members(space: Workspace, queries: Array, index: int, first: int, last: int) -> int:
    members = 0
    for at in range(first, last):
        if can_gain(queries[at], index, queries[at].level):
            space.members[members] = at
            members += 1
    return members


@routine
def _is_worth_own_pass(queries: Array, index: int, first: int, last: int) -> bool:
    """Weigh a pass over the next stratum, for the queries of one rule set, against leaving it to the shared pass."""
    query = queries[first]
    ruled, rows = ruled_of(query, index), segment_of(query, index).rows
    if query.level == ruled.stratum_count or not _stratum(query, index, query.level).rows:
        return False
    # A pass costs whole panels, while the shared one costs these queries only their part of it.
    lanes = -(-(last - first) // LANES) * LANES
    fair_share = rows * (last - first) / len(queries) * (-(-len(queries) // LANES) * LANES) / lanes
    if _stratum(query, index, query.level).count <= _SMALL_STRATA * fair_share:
        return True
    needed = 0
    for level in range(query.level, ruled.stratum_count):
        stratum = _stratum(query, index, level)
        for at in range(first, last):
            if can_gain(queries[at], index, level):
                needed += stratum.count
    return bool(needed <= 0.6 * fair_share * (last - first))


@routine
def scan_strata(space: Workspace, queries: Array, index: int) -> None:
    """Begin a segment with the rows that each rule set favours, which raises the threshold for all the others."""
    for at in range(len(queries)):
        enter_segment(queries[at], index)
    start, first = segment_of(queries[0], index).codes, 0
    while first < len(queries):
        last = first + 1
        while last < len(queries) and queries[last].ruled == queries[first].ruled:
            last += 1
        while _is_worth_own_pass(queries, index, first, last):
            stratum = _stratum(queries[first], index, queries[first].level)
            members = gather_members(space, queries, index, first, last)
            scan_rows(space, queries, members, index, start, stratum.count, stratum.rows, True)
            for at in range(first, last):
                queries[at].level += 1
        first = last


@kernel
def scan_dense(queries: Array) -> None:
    """Fill each query's hits. Queries with the same rules must be next to each other."""
    space = prepare(queries)
    for index in range(queries[0].segment_count):
        segment = segment_of(queries[0], index)
        if not segment.rows:
            continue
        scan_strata(space, queries, index)
        members = gather_members(space, queries, index, 0, len(queries))
        scan_rows(space, queries, members, index, segment.codes, segment.rows, 0, False)
    for at in range(len(queries)):
        finish(queries[at])
