"""What segrank costs apart from searching: loading, memory and start-up."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import segrank
from benchmarks import runs
from benchmarks.bench import Bench, peak_bytes
from benchmarks.processes import in_process
from benchmarks.runs import COLLECTION, FIELDS
from benchmarks.targets import Outcome
from benchmarks.timing import median_ms
from benchmarks.workloads import WORKLOADS

_COPIES = 3


def _load_peak_bytes(root: Path, file: Path) -> int:
    with segrank.connect(root) as db:
        db.create("peak", file, **FIELDS)
        peak = peak_bytes()
        db.drop("peak")
    return peak


def _write_copies(source: Path, target: Path) -> None:
    """Repeat the corpus under new keys, in row groups as large as its own."""
    table = pq.read_table(source)
    with pq.ParquetWriter(target, table.schema, compression="none", use_dictionary=False) as writer:
        for copy in range(_COPIES):
            writer.write_table(table.set_column(0, "id", pc.add(table["id"], pa.scalar(copy * len(table)))))


def load(bench: Bench) -> Iterator[Outcome]:
    ours, theirs = bench.loaded, runs.build_peer(bench.corpus, "qdrant")["qdrant"]
    # Qdrant's build is cached, and may have shared the machine. It cannot beat its CPU time spread over the cores.
    theirs_s = min(theirs["wall_s"], theirs["cpu_s"] / len(bench.cores))
    detail = f"{ours['wall_s']:.1f} s against {theirs_s:.0f} s (its {theirs['cpu_s']:.0f} CPU seconds, over the cores)"
    yield Outcome("load until searchable: faster than Qdrant's build", theirs_s / ours["wall_s"], 20, detail=detail)
    larger = bench.root / "copies.parquet"
    in_process(_write_copies, bench.corpus.file, larger)
    once, several = (in_process(_load_peak_bytes, bench.root, file) for file in (bench.corpus.file, larger))
    sizes = [file.stat().st_size / 1e6 for file in (larger, bench.corpus.file)]
    larger.unlink()
    detail = (
        f"{several / 1e6:,.0f} MB for a file of {sizes[0]:,.0f} MB, and {once / 1e6:,.0f} MB for {sizes[1]:,.0f} MB"
    )
    yield Outcome(f"peak memory of a load {_COPIES} times as large", several / once, 1.25, True, detail=detail)


def memory(bench: Bench) -> Iterator[Outcome]:
    for workload in WORKLOADS:
        bench.baseline(workload)
    worker = max(bench.ray.stats()["workers"], key=lambda worker: worker["private_bytes"])
    detail = f"after all six workloads; {worker['rss_bytes'] / 1e6:,.0f} MB resident with the mapped files"
    yield Outcome("private memory of a worker", worker["private_bytes"] / 1e6, 400, True, " MB", detail)


def start(bench: Bench) -> Iterator[Outcome]:
    assert bench.loaded
    for workload in ("bm25", "hybrid"):
        file = bench.root / "request.json"
        file.write_text(json.dumps(bench.requests(workload)(0), default=lambda vector: vector.tolist()))
        command = [sys.executable, "-m", "segrank", "search", str(bench.root / COLLECTION), "--request", str(file)]
        search = partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)
        began = time.perf_counter()
        search()
        detail = f"the median of 3, after a first run of {time.perf_counter() - began:.2f} s"
        yield Outcome(f"`segrank search`, {workload}", median_ms([search] * 3) / 1000, 1.5, True, " s", detail)
