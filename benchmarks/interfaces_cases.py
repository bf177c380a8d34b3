"""The features that `interfaces` times."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from benchmarks.interfaces_data import BRANDS, STOCK, Data, Row


class Case(NamedTuple):
    """`action` names a driver's method, and `arguments` makes fresh ones for it from the data and the job's size.

    The job's size is the collection's rows over `divisor`.
    """

    group: str
    name: str
    action: str
    arguments: Callable[[Data, int], tuple[Any, ...]]
    divisor: int = 1


_FILTERS = {
    "`<`": "stock < 5000 + {n}",
    "range": "100 < price <= 200 + {n}",
    "`==` on a string": "brand == 'b{b}'",
    "`in`, 100 strings": "brand in {brands}",
    "`not in`, 1,000 keys": "id not in {keys}",
    "`and`, `or`, `not`": "not (stock < {n} or price > 500) and brand != 'b{b}'",
    "arithmetic": "(stock * 3 + {n}) % 7 == 0",
    "bit operators": "(stock >> 2) & 1023 < {n}",
    "`is null`": "price is null or id == {n}",
    "time and interval": "added + INTERVAL 'P1M' > ISO '2025-06-01' + INTERVAL '{n}s'",
    "`like`, prefix": "brand like 'b{b}%'",
    "`like`, infix": "text like '%w{b} %'",
    "`=~`": "text =~ 'w{b}[0-9]? '",
    "`array_contains`": "array_contains(tags, 't{b}')",
    "`array_contains_any`": "array_contains_any(tags, ['t0', 't{b}'])",
    "`array_contains_all`": "not array_contains_all(tags, ['t0', 't{b}'])",
    "`array_length`": "array_length(tags) < 4 + {n}",
    "list item": "tags[0] != 't{b}'",
    "JSON path": "details['size'] < 5000 + {n}",
    "`exists`": "exists details['colour'] and id != {n}",
    "`json_contains`": "json_contains(details['sizes'], {b})",
    "dynamic key": "shelf < 5000 + {n}",
    "`text_match`": "text_match(text, 'w{b} w77')",
    "`text_match`, no index": "text_match(title, 'w{b} w77')",
    "`phrase_match`": "not phrase_match(text, 'w1 w{b}', 1)",
}
_FIRST_USES = ("`<`", "JSON path", "dynamic key", "`text_match`, no index")


def _filter(template: str) -> Callable[[Data, int], tuple[str]]:
    def fresh(data: Data, _: int) -> tuple[str]:
        n = data.turn()
        brands = [f"b{key % BRANDS}" for key in data.keys(100)]
        return (
            template.format(n=n, b=n % (BRANDS - 1) + 1, brands=brands, keys=data.keys(min(1_000, data.rows // 2))),
        )

    return fresh


def _boost(n: int) -> Row:
    return {"weight": 1.5, "filter": f"stock < {STOCK // 100 + n}"}


def _decay(n: int) -> Row:
    return {"field": "stock", "function": "gauss", "origin": n, "scale": STOCK // 10}


_DENSE, _HYBRID = ["vector"], ["vector", "text"]
_SEARCHES: dict[str, tuple[list[str], Callable[[int], Row]]] = {
    "dense": (_DENSE, lambda _: {}),
    "sparse": (["terms"], lambda _: {}),
    "BM25": (["text"], lambda _: {}),
    "filtered": (_DENSE, lambda n: {"filter": f"stock > {STOCK // 2 + n}"}),
    "boost": (_DENSE, lambda n: {"boost": _boost(n)}),
    "random score": (_DENSE, lambda n: {"boost": {"weight": 1, "random_score": {"seed": n}}}),
    "field value": (_DENSE, lambda n: {"boost": {"weight": n, "field_value": {"field": "stock", "modifier": "log1p"}}}),
    "decay": (_DENSE, lambda n: {"decay": _decay(n)}),
    "RRF": (_HYBRID, lambda _: {"fusion": {"reranker": "rrf", "k": 60}}),
    "weighted": (_HYBRID, lambda _: {"fusion": {"reranker": "weighted", "weights": [0.7, 0.3], "norm_score": True}}),
    "groups of 3": (_DENSE, lambda _: {"group_by": "brand", "group_size": 3}),
    "explain": (_HYBRID, lambda n: {"explain": True, "boost": _boost(n), "decay": _decay(n)}),
}


def _search(fields: list[str], options: Callable[[int], Row]) -> Callable[[Data, int], tuple[Row]]:
    return lambda data, _: ({"streams": list(map(data.stream, fields)), "limit": 10} | options(data.turn()),)


def _hits_with(*outputs: str) -> Callable[[Data, int], tuple[Row]]:
    return lambda data, size: ({"streams": [data.stream("vector")], "limit": size, "output_fields": list(outputs)},)


def _file(suffix: str) -> Callable[[Data, int], tuple[Any]]:
    return lambda data, size: (data.file(suffix, size),)


def _judged(data: Data, size: int) -> tuple[list[Row], list[Row]]:
    queries = [
        {"id": f"q{number}", "text": data.stream("text")["query"], "vector": data.stream("vector")["query"]}
        for number in range(size)
    ]
    return queries, [{"query_id": q["id"], "doc_id": key, "relevance": 1} for q in queries for key in data.keys(10)]


def _changes(data: Data, size: int) -> tuple[str, list[Row]]:
    return "update", [{"id": key, "stock": data.turn()} for key in data.keys(size)]


def cases() -> Iterator[Case]:
    """Writes come last, since they leave more segments behind."""
    yield Case("start", "a new process, one count", "start", lambda *_: ())
    for name, suffix in {
        "Parquet": "parquet",
        "Arrow": "arrow",
        "JSON Lines": "jsonl",
        "JSON": "json",
        "CSV": "csv",
    }.items():
        yield Case("load", name, "load", _file(suffix), 10)
    for name, template in _FILTERS.items():
        yield Case("filter", name, "count", _filter(template))
    for name in _FIRST_USES:
        yield Case("first-use", name, "first_count", _filter(_FILTERS[name]))
    for name, search in _SEARCHES.items():
        yield Case("search", name, "search", _search(*search))
    yield Case("output", "hits alone", "search", _hits_with(), 100)
    yield Case("output", "hits with scalars", "search", _hits_with("brand", "stock", "price", "added"), 100)
    yield Case("output", "hits with JSON and lists", "search", _hits_with("details", "tags", "shelf"), 100)
    yield Case("output", "hits with vectors", "search", _hits_with("vector", "terms"), 100)
    yield Case("read", "count", "count", lambda *_: ("",))
    yield Case("read", "get", "get", lambda data, size: (data.keys(size),), 100)
    yield Case("read", "query", "query", lambda data, size: (f"stock > {data.turn()}", size), 100)
    yield Case(
        "iterate", "rows, 1,000 a page", "scan", lambda data, size: (f"id < {size} and id > -{data.turn()}",), 10
    )
    yield Case("iterate", "hits, 100 a page", "pages", lambda data, size: (data.stream("vector"), size), 100)
    yield Case(
        "rerank",
        "boost and decay",
        "rerank",
        lambda data, size: (data.candidates(size), {"boost": _boost(data.turn()), "decay": _decay(0)}),
        10,
    )
    yield Case("rerank", "fuse two lists", "fuse", lambda data, size: (data.candidates(size, 2),), 10)
    yield Case("eval", "hybrid queries", "evaluate", _judged, 1_000)
    yield Case("write", "insert one row", "write", lambda data, _: ("insert", data.new_records(1)))
    yield Case("write", "insert", "write", lambda data, size: ("insert", data.new_records(size)), 100)
    yield Case(
        "write", "insert, 8 dynamic keys", "write", lambda data, size: ("insert", data.new_records(size, 8)), 100
    )
    yield Case("write", "upsert", "write", lambda data, size: ("upsert", data.records(size)), 100)
    yield Case("write", "update one field", "write", _changes, 100)
    yield Case("write", "delete by keys", "delete", lambda data, size: (f"id in {data.keys(size)}",), 100)
