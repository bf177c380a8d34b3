"""Time every feature through Python, the CLI, gRPC and REST, on seeded rows of two sizes.

The engine runs in-process, here and in the one server behind gRPC and REST. A figure is the median of a few calls,
each with fresh queries and constants.
"""

import argparse
import gc
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
from pymilvus import MilvusClient

import segrank
from benchmarks import output
from benchmarks.gateway import free_port, serving
from benchmarks.interfaces_cases import Case, cases
from benchmarks.interfaces_data import Data
from benchmarks.interfaces_drivers import Cli, Grpc, Python, Rest
from benchmarks.runs import say

INTERFACES = {"python": "Python", "cli": "CLI", "grpc": "gRPC", "rest": "REST"}
_FEWEST_ROWS, _MOST_ROWS = 2_000, 1_000_000
_MOST_CALLS, _ENOUGH_S = 6, 0.08

Clock = Callable[[], float]


def processor_clock(server: int | None) -> Clock:
    """Count this process, the children that it has waited for, and the server."""
    # Linux's id for the processor clock of another process. /proc counts only in hundredths of a second.
    clocks = [time.CLOCK_PROCESS_CPUTIME_ID, *([~server << 3 | 2] if server else [])]
    return lambda: sum(map(time.clock_gettime, clocks)) + sum(os.times()[2:4])


def median_ms(case: Case, data: Data, driver: object, clock: Clock) -> float | None:
    """Return None if the interface lacks the feature. The first call only warms up."""
    times: list[float] = []
    while len(times) < _MOST_CALLS and sum(times[1:]) < _ENOUGH_S:
        prepare = getattr(driver, case.action, None)
        if not (call := prepare and prepare(*case.arguments(data, data.rows // case.divisor))):
            return None
        started = clock()
        answer = call()
        times.append(clock() - started)
        if not answer:
            raise SystemExit(f"{case.group}, {case.name}: {type(driver).__name__} gave no rows")
    return 1000 * statistics.median(times[1:])


def cell(times: Sequence[float | None]) -> str:
    small, large = times
    if small is None or large is None:
        return ""
    return " → ".join(f"{ms:,.{int(ms < 10)}f}" for ms in (small, large)) + f" ({large / small:.1f}×)"


def parse(groups: list[str]) -> argparse.Namespace:
    flags = argparse.ArgumentParser("python -m benchmarks.interfaces", description=__doc__)
    flags.add_argument("--rows", type=int, nargs=2, default=[20_000, 200_000], metavar=("SMALL", "LARGE"))
    flags.add_argument("--dim", type=int, default=64, help="dimensions of the dense vectors")
    flags.add_argument("--groups", nargs="+", choices=groups, default=groups, help="default: all")
    flags.add_argument("--interfaces", nargs="+", choices=list(INTERFACES), default=list(INTERFACES))
    flags.add_argument("--cpu", action="store_true", help="report the processor time of client and server together")
    options = flags.parse_args()
    if not _FEWEST_ROWS <= options.rows[0] < options.rows[1] <= _MOST_ROWS:
        flags.error(f"--rows takes two rising numbers from {_FEWEST_ROWS:,} to {_MOST_ROWS:,}")
    if options.dim < 2:
        flags.error("--dim must be at least 2")
    return options


def main() -> None:
    options = parse(list(dict.fromkeys(case.group for case in cases())))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        root = folder / "data"
        db = stack.enter_context(segrank.connect(root))
        sizes = [Data(folder, rows, options.dim) for rows in options.rows]
        for data in sizes:
            data.create(db)
        drivers: dict[str, Sequence[object]] = {
            "python": [Python(data, db) for data in sizes],
            "cli": [Cli(data, root) for data in sizes],
        }
        server = None
        if {"grpc", "rest"} & {*options.interfaces}:
            port = free_port()
            uri, server = stack.enter_context(serving("segrank", root, 0, port))
            milvus = stack.enter_context(closing(MilvusClient(uri)))
            http = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60))
            drivers |= {"grpc": [Grpc(data, milvus) for data in sizes], "rest": [Rest(data, http) for data in sizes]}
        clock = processor_clock(server and server.pid) if options.cpu else time.perf_counter
        # Collections would otherwise walk all that the benchmark itself has imported.
        gc.freeze()
        rows = []
        for case in (case for case in cases() if case.group in options.groups):
            cells = [
                cell([median_ms(case, data, driver, clock) for data, driver in zip(sizes, drivers[name], strict=True)])
                for name in options.interfaces
            ]
            job = " → ".join(f"{rows // case.divisor:,}" for rows in options.rows) if case.divisor > 1 else ""
            rows.append([case.group, case.name, job, *cells])
            say("  ".join(rows[-1]))
    small, large = options.rows
    print(f"{'Processor' if options.cpu else 'Elapsed'} milliseconds a call, on {small:,} → {large:,} rows", end=" ")
    print(f"of {options.dim} dimensions, and their growth. Items are the rows, hits or queries of one call.")
    print("Paged hits and eval make more searches as well as larger ones, so their work grows twice over.\n")
    print(output.table(["Group", "Feature", "Items", *map(INTERFACES.__getitem__, options.interfaces)], rows))


if __name__ == "__main__":
    main()
