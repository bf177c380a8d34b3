"""Each interface's way to do each job.

A method does what is not to be timed, and returns the call that is. The call reads the whole answer, and returns
something true if that holds any rows. An interface that lacks a feature lacks the method, or returns None.
"""

import io
import json
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing, redirect_stdout
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import httpx
from pymilvus import AnnSearchRequest, Function, FunctionType, MilvusClient

import segrank
from benchmarks.interfaces_data import Data, Row
from segrank.cli.main import run
from segrank.client.database import Database
from segrank.client.hits import records

Call = Callable[[], object]

_PAGE_ROWS, _PAGE_HITS, _STREAM_HITS = 1_000, 100, 100


def _page_hits(search: Callable[[Row], list[Row]], stream: Row, hits: int) -> Call:
    def call() -> object:
        request = {"streams": [stream], "limit": _PAGE_HITS}
        for _ in range(0, hits, _PAGE_HITS):
            last = search(request)[-1]
            request["after"] = [last["score"], last["id"]]
        return last

    return call


class Python:
    def __init__(self, data: Data, db: Database) -> None:
        self._data, self._db, self._held = data, db, db[data.name]

    def load(self, file: Path) -> Call:
        return lambda: self._db.create("loaded", file, text={"text": "standard"}, replace=True).count()

    def count(self, filter: str) -> Call:
        return lambda: self._held.count(filter)

    def first_count(self, filter: str) -> Call:
        def call() -> int:
            with segrank.connect(self._db.session.root) as db:
                return db[self._data.name].count(filter)

        return call

    def search(self, request: Row) -> Call:
        return lambda: list(self._held.search(request))

    def get(self, keys: list[int]) -> Call:
        return lambda: records(self._held.get(keys), self._held.schema)

    def query(self, filter: str, limit: int) -> Call:
        return lambda: records(self._held.query(filter, limit=limit), self._held.schema)

    def scan(self, filter: str) -> Call:
        return lambda: [records(page, self._held.schema) for page in self._held.scan(filter, batch_rows=_PAGE_ROWS)]

    def pages(self, stream: Row, hits: int) -> Call:
        return _page_hits(lambda request: self._held.search(request).to_dicts(), stream, hits)

    def rerank(self, candidates: list[Row], rules: Row) -> Call:
        return lambda: list(segrank.rerank(candidates, **rules))

    def fuse(self, candidates: list[Row]) -> Call:
        lists = [list(map(itemgetter("id", "score"), own)) for _, own in groupby(candidates, itemgetter("stream"))]
        return lambda: list(segrank.fuse(lists))

    def evaluate(self, queries: list[Row], judgments: list[Row]) -> Call:
        return lambda: segrank.evaluate(self._held, queries, judgments).means

    def write(self, kind: str, rows: list[Row]) -> Call:
        return lambda: getattr(self._held, kind)(rows).count

    def delete(self, filter: str) -> Call:
        return lambda: self._held.delete(filter).count


class Cli:
    """Commands run in this process. Each opens the collection afresh, so each is a first use."""

    def __init__(self, data: Data, root: Path) -> None:
        self._data, self._folder = data, root / data.name

    def _command(self, *arguments: object) -> Call:
        def call() -> str:
            with redirect_stdout(io.StringIO()) as printed:
                status = run([*map(str, arguments), "--json"])
            return "" if status else printed.getvalue()

        return call

    def start(self) -> Call:
        return lambda: subprocess.check_output([sys.executable, "-m", "segrank", "count", self._folder])

    def load(self, file: Path) -> Call:
        return self._command("load", self._folder.with_name("loaded"), file, "--text", "text=standard", "--replace")

    def count(self, filter: str) -> Call:
        return self._command("count", self._folder, filter)

    def search(self, request: Row) -> Call:
        return self._command("search", self._folder, "-r", self._data.json_lines([{"output_fields": []} | request]))

    def get(self, keys: list[int]) -> Call:
        return self._command("get", self._folder, *keys)

    def query(self, filter: str, limit: int) -> Call:
        return self._command("query", self._folder, filter, "--limit", limit)

    def scan(self, filter: str) -> Call:
        return self._command("query", self._folder, filter)

    def rerank(self, candidates: list[Row], rules: Row) -> Call:
        return self._command("rerank", self._data.json_lines(candidates), "-r", self._data.json_lines([rules]))

    def fuse(self, candidates: list[Row]) -> Call:
        return self.rerank([{name: row[name] for name in ("id", "score", "stream")} for row in candidates], {})

    def evaluate(self, queries: list[Row], judgments: list[Row]) -> Call:
        return self._command("eval", self._folder, self._data.json_lines(queries), self._data.json_lines(judgments))

    def write(self, kind: str, rows: list[Row]) -> Call:
        return self._command(kind, self._folder, self._data.json_lines(rows))

    def delete(self, filter: str) -> Call:
        return self._command("delete", self._folder, "--filter", filter)


def _ranker(request: Row) -> Function | None:
    for kind in request.keys() & {"boost", "decay", "fusion"}:
        params = {"reranker": kind} | request[kind]
        inputs = [params.pop("field")] if kind == "decay" else []
        return Function(kind, FunctionType.RERANK, input_field_names=inputs, params=params)
    return None


def _read(rows: Any) -> list[Row]:
    """pymilvus decodes some fields only when they are read."""
    return [dict(row) for row in rows]


class Grpc:
    def __init__(self, data: Data, client: MilvusClient) -> None:
        self._name, self._client = data.name, client
        self._scalars = [name for name in (*data.table.column_names, "shelf") if name not in ("vector", "terms")]

    def count(self, filter: str) -> Call:
        return lambda: self._client.query(self._name, filter, ["count(*)"])[0]["count(*)"]

    def search(self, request: Row) -> Call | None:
        if request.get("explain"):
            return None
        options = {"limit": request["limit"], "output_fields": request.get("output_fields"), "ranker": _ranker(request)}
        if "fusion" in request:
            legs = [AnnSearchRequest([own["query"]], own["field"], {}, _STREAM_HITS) for own in request["streams"]]
            return lambda: _read(self._client.hybrid_search(self._name, legs, **options)[0])
        (stream,) = request["streams"]
        options |= {"anns_field": stream["field"], "filter": request.get("filter", "")}
        if "group_by" in request:
            options |= {"group_by_field": request["group_by"], "group_size": request["group_size"]}
        return lambda: _read(self._client.search(self._name, [stream["query"]], **options)[0])

    def get(self, keys: list[int]) -> Call:
        return lambda: _read(self._client.get(self._name, keys, self._scalars))

    def query(self, filter: str, limit: int) -> Call:
        return lambda: _read(self._client.query(self._name, filter, self._scalars, limit=limit))

    @staticmethod
    def _drained(iterator: Any) -> list[list[Row]]:
        with closing(iterator):
            pages = []
            while page := iterator.next():
                pages.append(_read(page))
            return pages

    def scan(self, filter: str) -> Call:
        options = {"filter": filter, "output_fields": self._scalars}
        return lambda: self._drained(self._client.query_iterator(self._name, _PAGE_ROWS, **options))

    def pages(self, stream: Row, hits: int) -> Call:
        options = {"anns_field": stream["field"], "limit": hits}
        return lambda: self._drained(self._client.search_iterator(self._name, [stream["query"]], _PAGE_HITS, **options))

    def write(self, kind: str, rows: list[Row]) -> Call:
        if kind == "insert":
            return lambda: self._client.insert(self._name, rows)["insert_count"]
        return lambda: self._client.upsert(self._name, rows, partial_update=kind == "update")["upsert_count"]

    def delete(self, filter: str) -> Call:
        return lambda: self._client.delete(self._name, filter=filter)["delete_count"]


class Rest:
    """segrank's own requests, under /v1. A body is encoded before the clock starts."""

    def __init__(self, data: Data, client: httpx.Client) -> None:
        self._path, self._client = f"/v1/collections/{data.name}/", client

    def _post(self, action: str, body: Row, answer: str) -> Callable[[], Any]:
        content = json.dumps(body)
        return lambda: self._client.post(self._path + action, content=content).raise_for_status().json()[answer]

    def count(self, filter: str) -> Call:
        return self._post("count", {"filter": filter}, "count")

    def search(self, request: Row) -> Call:
        return self._post("search", request, "hits")

    def get(self, keys: list[int]) -> Call:
        return self._post("query", {"ids": keys}, "rows")

    def query(self, filter: str, limit: int) -> Call:
        return self._post("query", {"filter": filter, "limit": limit}, "rows")

    def scan(self, filter: str) -> Call:
        def call() -> object:
            body: Row = {"filter": filter, "limit": _PAGE_ROWS}
            while rows := self._post("query", body, "rows")():
                body["after"] = rows[-1]["id"]
            return body.get("after")

        return call

    def pages(self, stream: Row, hits: int) -> Call:
        return _page_hits(lambda request: self._post("search", request, "hits")(), stream, hits)

    def write(self, kind: str, rows: list[Row]) -> Call:
        return self._post(kind, {"rows": rows}, "count")

    def delete(self, filter: str) -> Call:
        return self._post("delete", {"filter": filter}, "count")
