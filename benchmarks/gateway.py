"""The gateway against Milvus Lite, with one pymilvus client for both, on the same cores as the servers.

Each server is filled once, through the protocol, and kept in the work folder.
`.ci/install-clients --lite` installs Milvus Lite.
"""

import asyncio
import itertools
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
import psutil
import pyarrow.parquet as pq
from pymilvus import AnnSearchRequest, AsyncMilvusClient, DataType, Function, FunctionType, MilvusClient, RRFRanker

import segrank
from benchmarks import output
from benchmarks.data import Corpus
from benchmarks.workloads import MEASURED, PROMOTION, RRF_K, STREAM_TOP, TOP, request

LITE = Path(__file__).parents[1] / ".tools" / "milvus-lite" / "bin" / "milvus-lite"
WORKLOADS = ("promote", "hybrid")
IN_FLIGHT = {"segrank": (1, 64, 256), "lite": (1, 4, 16)}
"""Each server is reported at its best. Past these, Milvus Lite only queues."""
COLLECTION = "corpus"
INSERT_ROWS, OVERHEAD_IN_FLIGHT = 5_000, 64

Search = Callable[[int], Awaitable[list[int]]]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(server: str, folder: Path, workers: int, http_port: int = 0) -> Iterator[tuple[str, psutil.Process]]:
    port = free_port()
    command: list[Any] = [LITE, "server", "--data-dir", folder]
    if server == "segrank":
        command = [sys.executable, "-m", "segrank", "serve", folder, "--workers", workers, "--http-port", http_port]
    with subprocess.Popen(
        [*map(str, command), "--host", "127.0.0.1", "--port", str(port)], stdout=sys.stderr
    ) as process:
        try:
            while not is_listening(port):
                if process.poll() is not None:
                    sys.exit(f"{server} did not start")
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}", psutil.Process(process.pid)
        finally:
            process.terminate()


def cpu_s(process: psutil.Process) -> float:
    return sum(sum(one.cpu_times()[:2]) for one in (process, *process.children(recursive=True)))


def main_thread_cpu_s(process: psutil.Process) -> float:
    return next(thread.user_time + thread.system_time for thread in process.threads() if thread.id == process.pid)


def wait_until_idle(server: psutil.Process) -> None:
    """Both servers index and merge in the background, which is no part of serving searches."""
    busy_s = 1.0
    while busy_s > 0.1:
        before = cpu_s(server)
        time.sleep(1)
        busy_s = cpu_s(server) - before


def fill(uri: str, server: psutil.Process, corpus: Corpus) -> dict[str, float]:
    """Insert as an application does, then index and compact. Only time inside pymilvus's calls is counted."""
    client = MilvusClient(uri)
    schema = client.create_schema()
    schema.add_field("id", DataType.INT64, is_primary=True)
    schema.add_field("text", DataType.VARCHAR, max_length=65_535, enable_analyzer=True)
    schema.add_field("terms", DataType.SPARSE_FLOAT_VECTOR)
    schema.add_field("vector", DataType.FLOAT_VECTOR, dim=corpus.query_vectors.shape[1])
    schema.add_field("category", DataType.INT64)
    schema.add_field("age_days", DataType.DOUBLE)
    schema.add_function(Function("bm25", FunctionType.BM25, "text", "terms"))
    indexes = client.prepare_index_params()
    indexes.add_index("vector", "HNSW", metric_type="IP")
    indexes.add_index("terms", "SPARSE_INVERTED_INDEX", metric_type="BM25")
    client.create_collection(COLLECTION, schema=schema, index_params=indexes)
    insert_s, before = 0.0, cpu_s(server)
    for batch in pq.ParquetFile(corpus.file).iter_batches(INSERT_ROWS):
        records, started = batch.to_pylist(), time.perf_counter()
        client.insert(COLLECTION, records)
        insert_s += time.perf_counter() - started
    insert_cpu_s, started = cpu_s(server) - before, time.perf_counter()
    client.flush(COLLECTION)
    client.compact(COLLECTION)
    client.load_collection(COLLECTION)
    client.close()
    wait_until_idle(server)
    settled = {"settle_s": time.perf_counter() - started, "total_cpu_s": cpu_s(server) - before}
    return {"rows": corpus.rows, "insert_s": insert_s, "insert_cpu_s": insert_cpu_s} | settled


def filled(corpus: Corpus, server: str, again: bool = False) -> tuple[Path, dict[str, float]]:
    folder = corpus.work / f"gateway-{server}-{corpus.rows}"

    def build() -> dict[str, float]:
        shutil.rmtree(folder, ignore_errors=True)
        with serving(server, folder, workers=0) as (uri, process):
            return fill(uri, process, corpus)

    if again:
        folder.with_name(f"{folder.name}.json").unlink(missing_ok=True)
    return folder, corpus.cached_json(folder.name, build)


def through_pymilvus(client: Any, corpus: Corpus, workload: str) -> Search:
    vectors, texts = corpus.query_vectors[: len(MEASURED)].tolist(), corpus.query_texts
    params = {"reranker": "boost", "filter": "category == 0", "weight": PROMOTION}
    boost = Function("boost", FunctionType.RERANK, input_field_names=[], params=params)

    async def search(query: int) -> list[int]:
        if workload == "promote":
            found = await client.search(COLLECTION, [vectors[query]], anns_field="vector", limit=TOP, ranker=boost)
        else:
            dense = AnnSearchRequest([vectors[query]], "vector", {"metric_type": "IP"}, STREAM_TOP)
            sparse = AnnSearchRequest([texts[query]], "terms", {"metric_type": "BM25"}, STREAM_TOP)
            found = await client.hybrid_search(COLLECTION, [dense, sparse], RRFRanker(RRF_K), limit=TOP)
        return list(found[0].ids)

    return search


async def drive(search: Search, in_flight: int, seconds: float, server: psutil.Process) -> dict[str, Any]:
    """Keep so many searches in flight for so long, and wait for the last of them."""
    queries, answers, done = itertools.cycle(MEASURED), {}, 0

    async def user() -> None:
        nonlocal done
        while time.perf_counter() < started + seconds:
            query = next(queries)
            answers[query] = await search(query)
            done += 1

    await search(MEASURED[-1])
    main_before = main_thread_cpu_s(server)
    before, own, started = cpu_s(server), time.process_time(), time.perf_counter()
    await asyncio.gather(*(user() for _ in range(in_flight)))
    return {
        "in_flight": in_flight,
        "per_s": done / (time.perf_counter() - started),
        "client_cpu_ms": (time.process_time() - own) / done * 1e3,
        "server_cpu_ms": (cpu_s(server) - before) / done * 1e3,
        "main_thread_cpu_ms": (main_thread_cpu_s(server) - main_before) / done * 1e3,
        "answers": answers,
    }


async def measure(
    uri: str,
    server: psutil.Process,
    corpus: Corpus,
    in_flight: tuple[int, ...],
    seconds: float,
    workloads: Sequence[str] = WORKLOADS,
) -> dict[str, list[dict[str, Any]]]:
    client = AsyncMilvusClient(uri)
    await client.load_collection(COLLECTION)
    await asyncio.to_thread(wait_until_idle, server)
    runs = {}
    for workload in workloads:
        search = through_pymilvus(client, corpus, workload)
        await drive(search, max(in_flight), seconds / 4, server)
        runs[workload] = [await drive(search, count, seconds, server) for count in in_flight]
    await client.close()
    return runs


def engine_cpu_ms(folder: Path, corpus: Corpus, workload: str, batch: int, seconds: float) -> float:
    """CPU for one search through the Python client, in batches of the given size."""
    requests = [request(corpus, workload, query) for query in MEASURED]
    with segrank.connect(folder) as db:
        collection, endless, done = db[COLLECTION], itertools.cycle(requests), 0
        collection.search_many(requests[:256])
        started, cpu = time.perf_counter(), time.process_time()
        while time.perf_counter() < started + seconds:
            done += len(collection.search_many(itertools.islice(endless, batch)))
        return (time.process_time() - cpu) / done * 1e3


def overhead(corpus: Corpus, workload: str, seconds: float) -> dict[str, Any]:
    """The whole server's CPU against the engine's alone, and that of the one thread that runs the gateway.

    A batch has a cost of its own, so the engine alone is given batches as large as it got behind the gateway.
    """
    folder, http_port = filled(corpus, "segrank")[0], free_port()
    with serving("segrank", folder, 0, http_port) as (uri, process):
        (run,) = asyncio.run(measure(uri, process, corpus, (OVERHEAD_IN_FLIGHT,), seconds, [workload]))[workload]
        stats = httpx.get(f"http://127.0.0.1:{http_port}/v1/stats", trust_env=False).json()
    batch = round(stats["requests"] / stats["batches"])
    engine_ms = engine_cpu_ms(folder, corpus, workload, batch, seconds)
    cost = {"server_ms": run["server_cpu_ms"], "engine_ms": engine_ms, "beyond_ms": run["server_cpu_ms"] - engine_ms}
    return {"workload": workload, "batch": batch} | cost | {"gateway_thread_ms": run["main_thread_cpu_ms"]}


def throughput(corpus: Corpus, server: str, workers: int, seconds: float, refill: bool) -> dict[str, Any]:
    folder, inserts = filled(corpus, server, refill)
    with serving(server, folder, workers) as (uri, process):
        return {"inserts": inserts, "runs": asyncio.run(measure(uri, process, corpus, IN_FLIGHT[server], seconds))}


def search_table(servers: dict[str, dict[str, Any]]) -> str:
    """Recall is the overlap with segrank's answers, which are exact."""
    rows = []
    for workload, (name, held) in itertools.product(WORKLOADS, servers.items()):
        exact = [run for other in servers if other != "Milvus Lite" for run in servers[other]["runs"][workload]]
        truth = {query: ids for run in exact for query, ids in run["answers"].items()}
        lite = max(run["per_s"] for run in servers.get("Milvus Lite", held)["runs"][workload])
        for run in held["runs"][workload]:
            shared = [len({*ids} & {*truth[query]}) / TOP for query, ids in run["answers"].items() if query in truth]
            recall = f"{sum(shared) / len(shared):.2f}" if shared else ""
            times = f"{run['per_s'] / lite:.1f}×" if "Milvus Lite" in servers else ""
            cpu = [f"{run[side]:.2f}" for side in ("server_cpu_ms", "client_cpu_ms")]
            rows.append([workload, name, run["in_flight"], f"{run['per_s']:,.1f}", times, recall, *cpu])
    columns = ["Workload", "Server", "In flight", "A second", "To Lite's best", "Recall", "Server ms", "Client ms"]
    return output.table(columns, rows)


def insert_table(servers: dict[str, dict[str, Any]]) -> str:
    def cells(name: str, held: dict[str, float]) -> list[str]:
        rate, cpu = held["rows"] / held["insert_s"], held["insert_cpu_s"] / held["rows"] * 1e6
        return [name, f"{rate:,.0f}", f"{cpu:.0f}", f"{held['settle_s']:.1f}", f"{held['total_cpu_s']:.0f}"]

    columns = ["Server", "Rows a second", "Server µs a row", "Then until ready, s", "Server CPU in all, s"]
    return output.table(columns, [cells(name, held["inserts"]) for name, held in servers.items() if "Ray" not in name])


def main() -> None:
    flags = output.parser("gateway", __doc__)
    parts = ("ray", "in-process", "lite", "overhead")
    flags.add_argument("--only", nargs="+", choices=parts, default=parts, help="which parts to run")
    flags.add_argument("--refill", action="store_true", help="fill the servers again, to time their inserts afresh")
    flags.set_defaults(seconds=4.0)
    options, corpus, cores = output.parse(flags)
    if "lite" in options.only and not LITE.exists():
        flags.error("Milvus Lite is not installed; run .ci/install-clients --lite")
    os.sched_setaffinity(0, cores)
    chosen = {
        "in-process": ("segrank, in-process", "segrank", 0),
        "ray": (f"segrank, {len(cores)} Ray workers", "segrank", len(cores)),
        "lite": ("Milvus Lite", "lite", 0),
    }
    servers = {
        name: throughput(corpus, server, workers, options.seconds, options.refill and part != "ray")
        for part, (name, server, workers) in chosen.items()
        if part in options.only
    }
    sections = [search_table(servers), insert_table(servers)] if servers else []
    costs = [overhead(corpus, workload, options.seconds) for workload in WORKLOADS if "overhead" in options.only]
    if costs:
        columns = ["Workload", "Batch", "Server CPU ms", "Engine alone", "Beyond the engine", "The gateway's thread"]
        rows = [[f"{cell:.3f}" if isinstance(cell, float) else cell for cell in cost.values()] for cost in costs]
        sections.append(output.table(columns, rows))
    for run in (run for held in servers.values() for runs in held["runs"].values() for run in runs):
        del run["answers"]
    results = {"conditions": output.conditions(corpus, len(cores)), "servers": servers, "overhead": costs}
    output.write(options.out / "gateway", results, sections)


if __name__ == "__main__":
    main()
