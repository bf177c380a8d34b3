"""What each column holds over the whole input, and the kind of field that follows from it."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from segrank.ingest.batch import Batch, Column, Place, first_true, is_list, is_number, is_text, values_of
from segrank.ingest.scalars import NONE, parse_literal, plain
from segrank.ingest.spelling import DATE, MISSING, NUMBER, TRUTH, Spelling, matches, without
from segrank.ingest.vectors import is_index, sparse_entries, split_components
from segrank.ranking.errors import InvalidData, shown

_VECTOR_NAME = re.compile(r"(?i)vec|emb|dense")
_LONG_VECTOR = 16
_SCALARS = {bool: "bool", int: "int", float: "float", str: "string"}
_CELLS = {
    # Leading zeros, a plus sign or more digits than an integer holds: postcodes, telephone and account numbers.
    "digits": r"-?0\d+|\+\d{7,}|-?\d{20,}",
    "int": r"[+-]?\d+",
    "whole": r"[+-]?\d{1,15}\.0",
    "float": NUMBER,
    "missing": MISSING,
    "bool": TRUTH,
    "timestamp": DATE,
    "literal": r"(?s:\[.*\]|\{.*\})",
    "amount": r"[$€£¥] ?-?[\d.,]+|-?[\d.,]+(?: ?[$€£¥%]| \pL{1,5})",
    "code": r"[\pL\d_.:/-]*\d[\pL\d_.:/-]*",
}
_JSON_STRINGS = {
    "missing": MISSING,
    "timestamp": DATE,
    "digits": _CELLS["digits"],
    "quoted": NUMBER,
    "code": _CELLS["code"],
}
_NUMBERS = {"int", "whole", "float", "quoted"}
_TEXTS = {"string", "digits", "amount", "code"}


def _note(message: str) -> None:
    logging.getLogger("segrank.ingest").warning(message)


def _scalar_shape(value: Any) -> str:
    if isinstance(value, date):
        return "timestamp"
    return next((shape for found, shape in _SCALARS.items() if isinstance(value, found)), "object")


def _arrow_shape(arrow_type: pa.DataType) -> str | None:
    if pa.types.is_timestamp(arrow_type) or pa.types.is_date(arrow_type):
        return "timestamp"
    if is_number(arrow_type):
        return "int" if pa.types.is_integer(arrow_type) else "float"
    return "string" if is_text(arrow_type) else "bool" if pa.types.is_boolean(arrow_type) else None


def _is_sparse(value: Any) -> bool:
    try:
        indices, weights = sparse_entries(value)
    except ValueError:
        return False
    return all(map(is_index, indices)) and all(isinstance(weight, int | float | np.number) for weight in weights)


class Tally:
    """Counts one column's values by shape, and remembers the first of each shape."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.shapes: Counter[str] = Counter()
        self.lengths: Counter[int] = Counter()
        self.items: set[str] = set()
        self.is_array = False
        self._examples: dict[str, tuple[str, Any]] = {}

    @property
    def dim(self) -> int | None:
        """The most common length, so that the odd row is the one refused."""
        return next((length for length, _ in self.lengths.most_common() if length), None)

    @property
    def is_settled(self) -> bool:
        """Whether further rows of the same Arrow type could not change the kind."""
        shapes = {shape for shape, rows in self.shapes.items() if rows}
        if shapes == {"list"} and self.items <= {"int", "float"}:
            return self.is_array or (self.dim or 0) >= _LONG_VECTOR
        return bool(shapes - {"empty"})

    def add(self, column: Column, place: Place, spelling: Spelling, from_text: bool, is_vector: bool) -> None:
        """`from_text`: the format has no type for dates, so strings may hold them."""

        def count(shape: str, rows: int, first: Callable[[], int | None]) -> None:
            self.shapes[shape] += rows
            if shape not in self._examples and rows:
                row = first() or 0
                self._examples[shape] = place(row), values_of(column[row : row + 1])[0]

        texts = self._add_values(column, count) if isinstance(column, list) else self._add_array(column, count)
        if texts is None:
            return
        if is_vector or (spelling.cells and _VECTOR_NAME.search(self.name)):
            texts = self._add_written_vectors(texts, r"[\[({]?\s*[-+.\dn][^:]*[\s,][^:]*", count)
        else:
            texts = self._add_written_vectors(
                texts, r"\[\s*(?:np\.float\d+\()?-?\d+\.[^\[\]:'\"]*\]", count, spelling.cells
            )
        if from_text and texts.null_count < len(texts):
            texts = self._add_texts(spelling.without_nulls(texts), spelling, count)
        count("string", len(texts) - texts.null_count, lambda: first_true(texts.is_valid()))

    def _add_array(self, column: pa.Array, count: Callable[..., None]) -> pa.Array | None:
        shape, present = _arrow_shape(column.type), len(column) - column.null_count
        if shape == "string":
            self.shapes["string"] += 0
            return column
        if is_list(column.type) and (item := _arrow_shape(column.type.value_type)):
            shape = "list"
            self.items.add(item)
            self._add_lengths(column)
            if isinstance(column.type, pa.FixedSizeListType):
                self.is_array = True
                self.lengths[column.type.list_size] += 0
        elif pa.types.is_map(column.type) and pa.types.is_integer(column.type.key_type):
            shape = "sparse" if is_number(column.type.item_type) else None
        if shape is None:
            return self._add_values(values_of(column), count)
        count(shape, present, lambda: first_true(column.is_valid()))
        return None

    def _add_lengths(self, lists: pa.Array) -> None:
        for found in lists.value_lengths().drop_null().value_counts().to_pylist():
            self.lengths[found["values"]] += found["counts"]

    def _add_values(self, values: list[Any], count: Callable[..., None]) -> pa.Array | None:
        """Count all but the strings, which are returned."""
        types = set(map(type, values)) - {NONE}
        if types == {str}:
            with suppress(UnicodeError):
                return pa.array(values, pa.large_string())
        if types <= {int} or types == {bool}:
            shapes = [None if value is None else _SCALARS[type(value)] for value in values]
        else:
            shapes = [self._shape(value) for value in values]
        for shape, rows in Counter(shapes).items():
            if shape not in (None, "string"):
                count(shape, rows, lambda shape=shape: shapes.index(shape))
        if "string" not in shapes:
            return None
        strings = (
            str(plain(value)) if shape == "string" else None for value, shape in zip(values, shapes, strict=True)
        )
        return pa.array([text and text.encode(errors="replace") for text in strings], pa.large_string())

    def _shape(self, value: Any) -> str | None:
        if type(value) is float:
            return None if value != value else "float"
        if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "fiu":
            self.items.add("float" if value.dtype.kind == "f" else "int")
        elif isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
            if len(value) < _LONG_VECTOR or type(value[0]) is not float:
                items = {_scalar_shape(item) for item in map(plain, value) if item is not None}
                if "object" in items and isinstance(value[0], dict) and value[0].keys() == {"key", "value"}:
                    return "sparse" if _is_sparse(value) else "object"
                self.items |= items
            else:
                self.items.add("float")
        elif isinstance(value, Mapping) or hasattr(value, "tocoo"):
            return "empty" if isinstance(value, Mapping) and not value else "sparse" if _is_sparse(value) else "object"
        else:
            return None if (value := plain(value)) is None else _scalar_shape(value)
        self.lengths[len(value)] += 1
        return "list"

    def _add_written_vectors(
        self, texts: pa.Array, pattern: str, count: Callable[..., None], likely: bool = False
    ) -> pa.Array:
        if not (likely or pattern.startswith(r"[\[") or _VECTOR_NAME.search(self.name)):
            return texts
        written = matches(texts, pattern)
        if written.true_count:
            count("list", written.true_count, lambda: first_true(written))
            self.items.add("float")
            self._add_lengths(split_components(texts.filter(written)))
        return without(texts, written)

    def _add_texts(self, texts: pa.Array, spelling: Spelling, count: Callable[..., None]) -> pa.Array:
        """Count the strings that spell something else, and return the rest."""
        if self.shapes["string"] > 1_000 + self.shapes.total() // 2 and not spelling.date_format:
            return texts
        if spelling.date_format:
            dates = [text for text in texts.drop_null().unique().to_pylist() if spelling.fits_date_format(text)]
            fits = pc.is_in(texts, pa.array(dates, texts.type))
            count("timestamp", fits.true_count, lambda: first_true(fits))
            texts = without(texts, fits)
        if pc.string_is_ascii(texts).false_count and pc.match_substring_regex(texts, "^[０-９－]").true_count:
            texts = pc.utf8_normalize(texts, "NFKC")
        for shape, pattern in (_CELLS if spelling.cells else _JSON_STRINGS).items():
            if texts.null_count == len(texts):
                break
            if (fits := matches(texts, pattern)).true_count:
                if shape == "literal":
                    values = [_literal(text) for text in without(texts, pc.invert(fits)).to_pylist()]
                    self._add_values(values, count)
                    fits = pa.array([value is not None for value in values])
                else:
                    count(self._refined(shape, texts.filter(fits), spelling), fits.true_count, lambda: first_true(fits))  # noqa: B023
                texts = without(texts, fits)
        return texts

    @staticmethod
    def _refined(shape: str, cells: pa.Array, spelling: Spelling) -> str:
        if shape == "timestamp":
            spelling.learn_date_order(cells)
        if shape == "int" and pc.max(pc.binary_length(cells)).as_py() > 18:
            return "int" if all(-(2**63) <= int(cell) < 2**63 for cell in cells.to_pylist()) else "digits"
        return "float" if shape == "whole" else shape

    def kind(self) -> tuple[str, str | None]:
        """Return the kind of field and, for a list, of its items. Refuses a column that is nearly of one kind."""
        shapes = {shape for shape, rows in self.shapes.items() if rows} or set(self.shapes)
        shapes = shapes - {"missing"}
        if shapes and shapes <= _NUMBERS and shapes != {"quoted"}:
            fractions = "float" in shapes or "quoted" in shapes
            return "float" if fractions else "int", None
        if shapes in ({"bool"}, {"timestamp"}):
            return shapes.pop(), None
        if shapes == {"list"}:
            return self._list_kind()
        if "sparse" in shapes and shapes <= {"sparse", "empty"}:
            return "sparse", None
        if not shapes & (_TEXTS | {"quoted"}):
            return "json" if shapes - _NUMBERS - {"bool", "timestamp"} else "string", None
        return self._mixed_kind(shapes), None

    def _list_kind(self) -> tuple[str, str | None]:
        if self.items <= {"int", "float"} and self.items and self.dim:
            uniform = self.lengths[self.dim] >= 0.9 * self.lengths.total() and self.dim > 1
            usual = 2 * self.lengths[self.dim] >= self.lengths.total() and self.dim >= _LONG_VECTOR
            if _VECTOR_NAME.search(self.name) or ("float" in self.items and (self.is_array or uniform or usual)):
                return "dense", None
        items = {"float"} if self.items == {"int", "float"} else self.items or {"string"}
        return ("list", next(iter(items))) if len(items) == 1 and items != {"object"} else ("json", None)

    def _mixed_kind(self, shapes: set[str]) -> str:
        total = self.shapes.total() - self.shapes["missing"]
        for what, group in (("numbers", _NUMBERS), ("dates", {"timestamp"}), ("lists", {"list"})):
            rows = sum(self.shapes[shape] for shape in group)
            if 3 * rows >= 2 * total > 0 and "digits" not in shapes and (odd := sorted(shapes - group)):
                where, value = self._examples[odd[-1]]
                if odd == ["code"] and shapes & group == {"int"}:
                    _note(f"{where}: {self.name!r} is read as text, not as whole numbers, because of {shown(value)}")
                    return "string"
                if shapes & group != {"quoted"}:
                    raise InvalidData(
                        f"{where}, field {self.name!r}: {shown(value)} is among {what}; correct it, pass "
                        f"--null {shown(value)} if it means no value, or --type {shown(self.name + '=string')} for text"
                    )
        return "json" if shapes & {"list", "object", "sparse", "empty"} else "string"

    def note_numbers_kept_as_text(self) -> None:
        """Say so if a column of text is one that a person would take for numbers."""
        shapes = {shape for shape, rows in self.shapes.items() if rows} - {"missing"}
        for shape, advice in (("amount", "remove the units"), ("quoted", f"pass --type {shown(self.name + '=float')}")):
            if shape in shapes and shapes <= {shape, *_NUMBERS}:
                where, value = self._examples[shape]
                _note(f"{where}: {self.name!r} is read as text because of {shown(value)}; for numbers, {advice}")


def _literal(text: str | None) -> Any:
    with suppress(ValueError):
        return value if text and isinstance(value := parse_literal(text), list | dict) else None
    return None


def survey_batch(
    tallies: dict[str, Tally], batch: Batch, spelling: Spelling, from_text: bool, is_vector: Callable[[str], bool]
) -> None:
    for name in batch.columns:
        if name not in tallies:
            tallies[name] = Tally(name)
        tallies[name].add(batch.column(name), batch.place, spelling, from_text, is_vector(name))
