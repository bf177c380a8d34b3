"""Turns one field's share of a batch into kernel records, and runs the right scan on them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from cachetools import LRUCache

from segrank.ranking.codec import unpack
from segrank.ranking.fusion import best_first, key_order
from segrank.ranking.native import Array, address
from segrank.ranking.plan import Scan
from segrank.ranking.rules import Rules
from segrank.ranking.schema import Field
from segrank.ranking.scoring import METRIC_CODES
from segrank.workers.collector import allot, collect
from segrank.workers.dense import scan_dense
from segrank.workers.records import MATCHED, QUERY, RULED, SEGMENT
from segrank.workers.shard import Shard
from segrank.workers.sparse import Tally, scan_sparse

_MEASURE_AFTER_QUERIES = 48
"""Measuring a rule set's strata costs about as much as ten scans, so it waits until the rule set proves popular."""
_HITS_AT_ONCE = 2**18


class Job(NamedTuple):
    """Query i follows scans[which[i]]. Its vector is row i of `values`, or its terms run from offsets[i]."""

    field: str
    scans: list[bytes]
    which: Array
    seeds: Array
    values: Array
    terms: Array | None = None
    offsets: Array | None = None
    average_length: float = 0.0


class Scanner:
    def __init__(self) -> None:
        self._parsed: LRUCache[bytes, tuple[Scan, Rules]] = LRUCache(32 * 2**20, lambda found: len(found[0].rules) + 1024)
        self._uses: LRUCache[int, int] = LRUCache(8192)
        self._tally = Tally.for_rows(0)

    def run(self, shard: Shard, job: Job) -> tuple[Array, Array]:
        """Return every query's hits, best first and one query after another, and how many each has."""
        field = shard.schema[job.field]
        scans = [self._parse(packed) for packed in job.scans]
        held: list[Any] = []
        shared = np.zeros(len(scans), QUERY)
        counts = np.bincount(job.which, minlength=len(scans)).tolist()
        described = [self._describe(shard, *parsed, count, held) for parsed, count in zip(scans, counts, strict=True)]
        for name, values in zip(_DESCRIBED, zip(*described, strict=True), strict=True):
            shared[name] = values
        queries = _addressed(shared.take(job.which), shard, field, job, held)
        if all(scan.segment_candidates is None for scan, _ in scans):
            return self._scan(shard, field, queries)
        lists = [
            self._scan_shortlists(shard, field, queries[at : at + 1], *scans[which], job.seeds[at])
            if scans[which][0].segment_candidates
            else self._scan(shard, field, queries[at : at + 1])[0]
            for at, which in enumerate(job.which)
        ]
        return np.concatenate(lists), np.array([len(hits) for hits in lists])

    def _parse(self, packed: bytes) -> tuple[Scan, Rules]:
        if (found := self._parsed.get(packed)) is None:
            scan = Scan(*unpack(packed))
            found = scan, Rules.from_packed(scan.rules)
            if len(packed) < self._parsed.maxsize // 2:
                self._parsed[packed] = found
        return found

    def _describe(self, shard: Shard, scan: Scan, rules: Rules, count: int, held: list[Any]) -> tuple[float, ...]:
        if scan.segment_candidates:
            rules = replace(rules, stages=())
        uses = self._uses[hash(rules.packed)] = self._uses.get(hash(rules.packed), 0) + count
        ruled = shard.ruled(rules, measured=bool(rules.stages) and uses >= _MEASURE_AFTER_QUERIES)
        after_merit, after_rows = np.inf, None
        if scan.after:
            after_merit, key = rules.sign * scan.after[0], pa.array([scan.after[1]])
            after_rows = np.concatenate([segment.position(key, "right") for segment in shard.segments])
        held += [ruled, after_rows]
        k = min(scan.segment_candidates or scan.k, max(shard.live, 1))
        return ruled.address, rules.sign, k, scan.above, scan.at_most, after_merit, address(after_rows)

    def _scan(self, shard: Shard, field: Field, queries: Array) -> tuple[Array, Array]:
        if len(queries) > 1 and queries["k"].sum() > _HITS_AT_ONCE:
            halves = [self._scan(shard, field, half) for half in np.array_split(queries, 2)]
            return np.concatenate([hits for hits, _ in halves]), np.concatenate([counts for _, counts in halves])
        order = queries["ruled"].argsort(kind="stable")
        queries = queries.take(order)
        _buffers = allot(queries)
        if field.kind == "dense":
            scan_dense(queries)
        else:
            if len(self._tally.sums) < shard.largest:
                self._tally = Tally.for_rows(shard.largest)
            scan_sparse(queries, self._tally)
        return collect(queries, order.argsort())

    def _scan_shortlists(self, shard: Shard, field: Field, query: Array, scan: Scan, rules: Rules, seeds: Array) -> Array:
        """The Boost Ranker guide's mechanism: each segment's best by raw score are boosted, then merged."""
        lists = []
        for index, segment in enumerate(shard.segments):
            alone = query.copy()
            alone["segments"] += index * SEGMENT.itemsize
            alone["ruled"] += index * RULED.itemsize
            alone["segment_count"] = 1
            hits = self._scan(shard, field, alone)[0]
            hits["segment"] = index
            hits["score"] = segment.ruled(rules, measured=False).binding.scores(hits["row"], hits["raw"], seeds)
            lists.append(hits)
        merged = np.concatenate(lists)
        merged["key"] = key_order(shard.take(merged, [shard.schema.key])[0])[0]
        return merged[best_first(merged, rules.sign, scan.k)]


_DESCRIBED = ("ruled", "sign", "k", "above", "at_most", "after_merit", "after_rows")


def _addressed(queries: Array, shard: Shard, field: Field, job: Job, held: list[Any]) -> Array:
    """Point each record at its own query and seeds."""
    positions = np.arange(len(queries))
    queries["metric"] = METRIC_CODES[field.metric]
    queries["segments"], queries["segment_count"] = address(shard.table(field)), len(shard.segments)
    queries["seeds"] = address(job.seeds) + job.seeds.strides[0] * positions
    if job.offsets is None:
        queries["size"], queries["values"] = field.dim, address(job.values) + 4 * job.values.shape[1] * positions
        return queries
    starts = job.offsets[:-1]
    queries["size"] = sizes = job.offsets[1:] - starts
    queries["values"], queries["terms"] = address(job.values) + 8 * starts, address(job.terms) + 8 * starts
    queries["k1"], queries["b"], queries["average_length"] = field.k1, field.b, job.average_length
    held.append(np.empty(sizes.max(), MATCHED))
    queries["matched"] = address(held[-1])
    return queries
