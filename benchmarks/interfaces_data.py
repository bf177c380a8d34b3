"""The seeded rows, files and requests that `interfaces` times."""

import csv
import json
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.feather as feather
import pyarrow.parquet as pq
from pydantic_core import to_json

from segrank.client.database import Database

Row = dict[str, Any]

WORDS, BRANDS, STOCK = 5_000, 1_000, 100_000
_YEAR_US = 365 * 86_400 * 10**6
_NEW_YEAR_US = 1_735_689_600 * 10**6


def _joined(*parts: Any, by: str = "") -> pa.Array:
    return pc.binary_join_element_wise(*(p if isinstance(p, str) else pa.array(p).cast(pa.string()) for p in parts), by)


class Data:
    """One size of input: a collection of `rows` rows, and files cut from the same rows."""

    def __init__(self, folder: Path, rows: int, dim: int) -> None:
        self.folder, self.rows, self.dim, self.name = folder, rows, dim, f"rows{rows}"
        self._random = np.random.default_rng(rows)
        self._turns, self._next_key = count(1), rows
        self.table = self._table()

    def _words(self, each: int) -> list[pa.Array]:
        return [_joined("w", (WORDS ** self._random.random(self.rows)).astype(int)) for _ in range(each)]

    def _table(self) -> pa.Table:
        random, rows = self._random, self.rows

        def below(limit: int) -> Any:
            return random.integers(0, limit, rows)

        def steps(each: int) -> Any:
            return np.arange(0, each * rows + 1, each, dtype=np.int32)

        terms = (random.integers(0, 500, (rows, 8)) + 500 * np.arange(8)).ravel().astype(np.uint32)
        details = _joined('{"size":', below(STOCK), ',"colour":"c', below(BRANDS), '","sizes":[', below(BRANDS), ",1]}")
        columns = {
            "id": np.arange(rows),
            "vector": pa.FixedSizeListArray.from_arrays(random.standard_normal(rows * self.dim, np.float32), self.dim),
            "terms": pa.MapArray.from_arrays(steps(8), terms, random.random(8 * rows, np.float32)),
            "text": _joined(*self._words(12), by=" "),
            "title": _joined(*self._words(4), by=" "),
            "brand": _joined("b", below(BRANDS)),
            "stock": below(STOCK),
            "price": pa.array(below(STOCK) / 100, mask=below(20) == 0),
            "added": pa.array(_NEW_YEAR_US + below(_YEAR_US), pa.timestamp("us", "UTC")),
            "tags": pa.ListArray.from_arrays(steps(3), _joined("t", random.integers(0, BRANDS, 3 * rows))),
            "details": details.cast(pa.json_()),
        }
        return pa.table(columns)

    def create(self, db: Database) -> None:
        schema = db.create("schema", self.table[:1], text={"text": "standard"}, dynamic=True, replace=True).schema
        shelves = _joined('{"shelf":', self._random.integers(0, STOCK, self.rows), "}")
        db.create(self.name, self.table.append_column("$meta", shelves), schema=schema)

    def turn(self) -> int:
        """Return a number that no earlier request has used, so that no cache holds its answer."""
        return next(self._turns)

    def keys(self, wanted: int) -> list[int]:
        return list(self._random.choice(self.rows, wanted, replace=False).tolist())

    def stream(self, field: str) -> Row:
        if field == "vector":
            return {"field": field, "query": self._random.standard_normal(self.dim).tolist()}
        terms = self._random.choice(500, 3, replace=False).tolist()
        query = " ".join(f"w{term + 1}" for term in terms) if field == "text" else dict.fromkeys(terms, 1.0)
        return {"field": field, "query": query}

    def records(self, rows: int) -> list[Row]:
        """Return the first rows as JSON would hold them."""
        records: list[Row] = self.table[:rows].to_pylist()
        for row in records:
            row |= {"terms": dict(row["terms"]), "added": row["added"].isoformat()}
            row["details"] = json.loads(row["details"])
        return records

    def new_records(self, rows: int, dynamic_keys: int = 0) -> list[Row]:
        start, self._next_key = self._next_key, self._next_key + rows
        extra = {f"key{number}": number if number % 2 else f"value {number}" for number in range(dynamic_keys)}
        return [row | extra | {"id": key} for key, row in enumerate(self.records(rows), start)]

    def candidates(self, rows: int, streams: int = 1) -> list[Row]:
        fields = self.table.select(["id", "brand", "stock", "price"])
        lists = [fields.take(self.keys(rows // streams)).to_pylist() for _ in range(streams)]
        return [
            row | {"score": 1 / rank, "stream": f"s{stream}"}
            for stream, ranked in enumerate(lists)
            for rank, row in enumerate(ranked, 1)
        ]

    def json_lines(self, rows: Iterable[Row]) -> Path:
        path = self.folder / f"{self.name}-{self.turn()}.jsonl"
        path.write_text("\n".join(map(json.dumps, rows)))
        return path

    def file(self, suffix: str, rows: int) -> Path:
        """Return the first rows in the format that `suffix` names."""
        path = self.folder / f"{self.name}-first{rows}.{suffix}"
        if path.exists():
            return path
        if suffix in ("parquet", "arrow"):
            (pq.write_table if suffix == "parquet" else feather.write_feather)(self.table[:rows], path)
        elif suffix == "json":
            path.write_text("[" + self.file("jsonl", rows).read_text().replace("\n", ",\n") + "]")
        elif suffix == "jsonl":
            path.write_bytes(b"\n".join(map(to_json, self.records(rows))))
        else:
            with path.open("w", newline="") as file:
                sheet = csv.writer(file)
                sheet.writerow(self.table.column_names)
                for row in self.records(rows):
                    sheet.writerow(to_json(v).decode() if isinstance(v, list | dict) else v for v in row.values())
        return path
