"""Writes: upserts a second, the cost of one upsert as the collection grows, and what writes take from search."""

import itertools
import os
import random
import shutil
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import segrank
from benchmarks import output
from benchmarks.data import Corpus
from benchmarks.runs import FIELDS
from benchmarks.targets import Outcome
from benchmarks.timing import CALLERS, median_ms
from benchmarks.workloads import MEASURED, request
from segrank.client.collection import Collection
from segrank.ingest import Source

WRITES_PER_S = 100
SMALL, LARGE = 100_000, 3_000_000
ROUNDS = 3


def _build(corpus: Corpus, rows: int, folder: Path) -> None:
    """Repeat the corpus under new ids until there are enough rows."""
    table = pq.read_table(corpus.file)

    def batches() -> Iterator[pa.RecordBatch]:
        for start in range(0, rows, len(table)):
            some = table.slice(0, rows - start)
            ids = pa.array(np.arange(start, start + len(some)))
            yield from some.set_column(some.column_names.index("id"), "id", ids).to_batches()

    data = corpus.file if rows == corpus.rows else batches()
    with segrank.connect(folder) as db:
        db.create("corpus", data, schema=Source(corpus.file).infer_schema(**FIELDS))


@contextmanager
def _scratch_copy(corpus: Corpus, rows: int, workers: int) -> Iterator[Collection]:
    corpus.built(name := f"writes-{rows}", lambda folder: _build(corpus, rows, folder))
    with tempfile.TemporaryDirectory(dir=corpus.work) as scratch:
        shutil.copytree(corpus.work / name, scratch, copy_function=os.link, dirs_exist_ok=True)
        with segrank.connect(scratch, workers=workers) as db:
            yield db["corpus"]


def _row_maker(corpus: Corpus, rows: int) -> Callable[[], dict[str, Any]]:
    """Real rows under random existing keys, so that every upsert also deletes from a large segment."""
    sample = next(pq.ParquetFile(corpus.file).iter_batches(2000)).to_pylist()
    sample, choose = [row | {"vector": np.array(row["vector"], np.float32)} for row in sample], random.Random(0)
    return lambda: choose.choice(sample) | {"id": choose.randrange(rows)}


def upserts(corpus: Corpus, workers: int, seconds: float) -> list[Outcome]:
    new_row, latencies = _row_maker(corpus, corpus.rows), []
    with _scratch_copy(corpus, corpus.rows, workers) as collection:
        collection.upsert(new_row())
        started = time.perf_counter()

        def call(_: int) -> None:
            while (sent := time.perf_counter()) < started + seconds:
                collection.upsert(new_row())
                latencies.append(time.perf_counter() - sent)

        with ThreadPoolExecutor(CALLERS) as callers:
            list(callers.map(call, range(CALLERS)))
        rate, info = len(latencies) / (time.perf_counter() - started), collection.info()
    median, tail = np.percentile(latencies, [50, 99]) * 1000
    detail = f"median {median:.0f} ms, p99 {tail:.0f} ms; {info['version']} commits, {len(info['segments'])} segments"
    return [Outcome(f"Upserts a second, {CALLERS} threads, workers={workers}", rate, 1000, unit="", detail=detail)]


def scaling(corpus: Corpus, workers: int, seconds: float) -> list[Outcome]:
    def one_upsert_ms(rows: int) -> float:
        new_row = _row_maker(corpus, rows)
        with _scratch_copy(corpus, rows, workers) as collection:
            return median_ms([lambda: collection.upsert(new_row())] * int(100 * seconds))

    small, large = one_upsert_ms(SMALL), one_upsert_ms(LARGE)
    detail = f"{large:.1f} ms and {small:.1f} ms"
    name = f"One upsert at {LARGE:,} rows over one at {SMALL:,}, workers={workers}"
    return [Outcome(name, large / small, 1.5, at_most=True, detail=detail)]


@contextmanager
def _steady_writes(collection: Collection, new_row: Callable[[], dict[str, Any]], waits: list[float]) -> Iterator[None]:
    """Send on a fixed schedule, whether or not earlier writes have been acknowledged."""
    stop, started = threading.Event(), time.perf_counter()

    def send() -> None:
        sent = []
        for due in itertools.count(started, 1 / WRITES_PER_S):
            if stop.wait(due - time.perf_counter()):
                break
            sent.append(collection.submit_upsert(new_row()))
            sent[-1].add_done_callback(lambda _, due=due: waits.append(time.perf_counter() - due))
        for write in sent:
            write.result()

    with ThreadPoolExecutor(1) as sender:
        sending = sender.submit(send)
        try:
            yield
        finally:
            stop.set()
        sending.result()


def _searches_per_s(collection: Collection, requests: list[dict[str, Any]], seconds: float) -> float:
    started, answered = time.perf_counter(), 0
    while time.perf_counter() < started + seconds:
        answered += sum(bool(hits.ids) for hits in collection.search_many(requests))
    return answered / (time.perf_counter() - started)


def mixed(corpus: Corpus, workers: int, seconds: float) -> list[Outcome]:
    """Quiet rounds search a second, untouched copy, so that the segments which writes leave count against them."""
    new_row, outcomes = _row_maker(corpus, corpus.rows), []
    with _scratch_copy(corpus, corpus.rows, workers) as written:
        root = Path(written.session.root)
        shutil.copytree(root / written.name, root / "quiet", copy_function=os.link)
        quiet = Collection(written.session, "quiet")
        written.upsert(new_row())
        for workload in ("promote", "bm25", "hybrid"):
            requests = [request(corpus, workload, query) for query in MEASURED]
            alone, beside, waits = [], [], list[float]()
            for collection in (quiet, written):
                collection.search_many(requests[:256])
            for _ in range(ROUNDS):
                alone.append(_searches_per_s(quiet, requests, seconds / ROUNDS))
                with _steady_writes(written, new_row, waits):
                    beside.append(_searches_per_s(written, requests, seconds / ROUNDS))
            before, during = statistics.median(alone), statistics.median(beside)
            detail = f"{during:,.0f} of {before:,.0f} a second; median write {statistics.median(waits) * 1000:.0f} ms"
            name = f"Search kept under {WRITES_PER_S} upserts a second, {workload}, workers={workers}"
            outcomes.append(Outcome(name, 100 * during / before, 70, unit="%", detail=detail))
    return outcomes


CASES = {"upserts": upserts, "scaling": scaling, "mixed": mixed}


def main() -> None:
    flags = output.parser("writes", __doc__)
    flags.add_argument("--only", choices=CASES, nargs="+", default=list(CASES), help="scaling needs 6 GB of disk")
    flags.add_argument("--workers", type=int, nargs="+", help="0 is in-process (default: 0, then one for each core)")
    flags.set_defaults(seconds=5.0)
    options, corpus, cores = output.parse(flags)
    os.sched_setaffinity(0, cores)
    outcomes = [
        outcome
        for workers in options.workers or (0, len(cores))
        for case in options.only
        for outcome in CASES[case](corpus, workers, options.seconds)
    ]
    results = {"conditions": output.conditions(corpus, len(cores)), "outcomes": [o.plain() for o in outcomes]}
    output.write(options.out / "writes", results, [output.outcome_table(outcomes)])


if __name__ == "__main__":
    main()
