"""Run segrank beside Qdrant Edge, faiss, bm25s and a numpy scan, each at its best setting for recall 0.99."""

import argparse
import json
import tempfile
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from benchmarks import output, runs
from benchmarks.data import Corpus
from benchmarks.engines.peer import PEERS
from benchmarks.processes import in_process
from benchmarks.runs import APPROXIMATE, EXACT, IN_PROCESS, RAY, Row
from benchmarks.targets import outcomes
from benchmarks.timing import CALLERS, DRIVERS
from benchmarks.truth import Truth
from benchmarks.workloads import WORKLOADS

_DEPLOYMENTS = {"ray": RAY, "in-process": IN_PROCESS}
_METHODS = {"exact": EXACT, "recall": APPROXIMATE}
Builds = dict[str, dict[str, float]]


def _flags() -> argparse.ArgumentParser:
    flags = output.parser("peers", __doc__)
    choices = {"workloads": WORKLOADS, "engines": [*_DEPLOYMENTS, *PEERS], "methods": _METHODS, "drivers": DRIVERS}
    for name, values in choices.items():
        flags.add_argument(f"--{name}", nargs="+", choices=list(values), default=list(values), help="default: all")
    flags.add_argument("--against", type=Path, help="an earlier peers.json, for the engines that are left out")
    return flags


def _segrank_rows(corpus: Corpus, options: argparse.Namespace, cores: list[int], builds: Builds) -> list[Row]:
    engines = [engine for flag, engine in _DEPLOYMENTS.items() if flag in options.engines]
    every = product(options.workloads, map(_METHODS.get, options.methods), options.drivers)
    cases = [case for case in every if case[:2] != ("bm25", APPROXIMATE)]
    plans = [(engine, cores, cases) for engine in engines]
    if IN_PROCESS in engines and len(cores) > 1 and (alone := ("bm25", EXACT, "search_many")) in cases:
        plans.append((IN_PROCESS, cores[:1], [alone]))
    rows: list[Row] = []
    with tempfile.TemporaryDirectory(dir=corpus.work) as folder:
        if engines:
            builds["segrank"] = in_process(runs.load, corpus, Path(folder), cores=cores)
        for engine, own, measured in plans:
            arguments = (corpus, Path(folder), engine, len(own), measured, options.seconds)
            rows += in_process(runs.measure_segrank, *arguments, cores=own)
    return rows


def _peer_rows(corpus: Corpus, options: argparse.Namespace, cores: list[int], builds: Builds) -> list[Row]:
    rows: list[Row] = []
    for name in (name for name in PEERS if name in options.engines):
        runs.say(f"{name}: building any index that is missing, and searching for settings that are not known yet")
        builds |= runs.build_peer(corpus, name)
        rows += runs.measure_peer(corpus, name, options.workloads, cores, options.seconds)
        if name == "bm25s" and len(cores) > 1:
            rows += runs.measure_peer(corpus, name, options.workloads, cores[:1], options.seconds)
    return rows


def _throughput_table(rows: Sequence[Row]) -> str:
    lines: dict[tuple[object, ...], dict[str, Row]] = {}
    for row in rows:
        setting = ", ".join(f"{key} {value}" for key, value in row["setting"].items() if value is not True)
        named = (row["workload"], row["engine"], row["method"], setting, row["cores"])
        lines.setdefault(named, {})["search_many" if row["driver"] == "batches" else row["driver"]] = row
    cells = [
        [
            *named,
            f"{min(row['recall'] for row in found.values()):.4f}",
            *(f"{found[driver]['per_s']:,.0f}" if driver in found else "" for driver in DRIVERS),
        ]
        for named, found in lines.items()
    ]
    drivers = ["In batches", f"{CALLERS} threads", f"{CALLERS} asyncio tasks"]
    return output.table(["Workload", "Engine", "Method", "Setting", "Cores", "Recall", *drivers], cells)


def main() -> None:
    options, corpus, cores = output.parse(_flags())
    earlier = json.loads(options.against.read_text())["rows"] if options.against else []
    for workload in options.workloads:
        in_process(Truth, corpus, workload)
    builds: Builds = {}
    rows = _segrank_rows(corpus, options, cores, builds) + _peer_rows(corpus, options, cores, builds)
    left_out = set(PEERS) - set(options.engines)
    rows += [row for row in earlier if row["engine"] in left_out and row["workload"] in options.workloads]
    rows.sort(key=lambda row: WORKLOADS.index(row["workload"]))
    targets = list(outcomes(rows, len(cores)))
    results = {"conditions": output.conditions(corpus, len(cores)), "rows": rows, "builds": builds}
    seconds = [[name, f"{took['wall_s']:.1f}", f"{took['cpu_s']:.1f}"] for name, took in builds.items()]
    sections = [
        *([f"The figures of {', '.join(sorted(left_out))} are from an earlier run."] if earlier and left_out else []),
        "## Targets",
        output.outcome_table(targets),
        "## Queries a second",
        _throughput_table(rows),
        "## Building",
        output.table(["Index", "Seconds", "CPU seconds"], seconds),
    ]
    output.write(options.out / "peers", results | {"targets": [target.plain() for target in targets]}, sections)
    # Imported late, because every measured process imports this module again.
    from benchmarks.plot import plot

    plot(rows, len(cores), options.out / "peers.png")


if __name__ == "__main__":
    main()
