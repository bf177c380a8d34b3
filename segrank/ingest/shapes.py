"""What the values of one batch's column look like."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from segrank.ingest.batch import Column, first_true, is_list, is_number, is_text, values_of
from segrank.ingest.scalars import NONE, parse_literal, plain
from segrank.ingest.spelling import DATE, MISSING, NUMBER, TRUTH, Spelling, matches, without
from segrank.ingest.vectors import count_components, is_index, sparse_entries

LONG_VECTOR = 16
"""From this length on, a list of fractions is a vector and not a few prices or sizes."""
VECTOR_NAME = re.compile(r"(?i)vector|embedding|(?:^|[^a-z])(?:vecs?|embs?|embeds?|dense)(?:[^a-z]|$)")

_SCALARS = {bool: "bool", int: "int", float: "float", str: "string", date: "timestamp"}
_COMPONENTS = r"[-+.,\s\deEnpfloati()]*"
_BRACKETED_VECTOR = rf"\[\s*(?:np\.float\d+\()?-?\d+\.{_COMPONENTS}\]"
_ANY_VECTOR = rf"{_BRACKETED_VECTOR}|[\[({{]\s*-?\d{_COMPONENTS}[\]}})]|(?:-?\d[-+.\de]*[\s,]+){{2}}{_COMPONENTS}"
# The first pattern that fits names a cell's shape.
_CELLS = {
    # Leading zeros, a plus sign or more digits than an integer holds: postcodes, telephone and account numbers.
    "digits": r"-?0\d+|\+\d{7,}|-?\d{20,}",
    "int": r"[+-]?\d+",
    "float": NUMBER,
    "missing": MISSING,
    "bool": TRUTH,
    "timestamp": DATE,
    "literal": r"(?s:\[.*\]|\{.*\})",
    "amount": r"[$€£¥] ?-?[\d.,]+|-?[\d.,]+(?: ?[$€£¥%]| \pL{1,5})",
    "code": r"[\pL\d_.:/-]*\d[\pL\d_.:/-]*",
}
_JSON_STRINGS = {shape: _CELLS[shape] for shape in ("missing", "timestamp", "digits")}
_JSON_STRINGS |= {"quoted": NUMBER, "code": _CELLS["code"]}


def _scalar_shape(value: Any) -> str:
    return next((shape for found, shape in _SCALARS.items() if isinstance(value, found)), "object")


def _arrow_shape(arrow_type: pa.DataType) -> str | None:
    if pa.types.is_timestamp(arrow_type) or pa.types.is_date(arrow_type):
        return "timestamp"
    if is_number(arrow_type):
        return "int" if pa.types.is_integer(arrow_type) else "float"
    if isinstance(arrow_type, pa.JsonType):
        return "object"
    if pa.types.is_decimal(arrow_type):
        return "float" if arrow_type.scale else "int"
    if pa.types.is_map(arrow_type):
        return "sparse" if pa.types.is_integer(arrow_type.key_type) and is_number(arrow_type.item_type) else None
    return "string" if is_text(arrow_type) else "bool" if pa.types.is_boolean(arrow_type) else None


def _is_sparse(value: Any) -> bool:
    if type(value) is dict and not is_index(first := next(iter(value), 0)) and first not in ("indices", "values"):
        return False
    try:
        indices, weights = sparse_entries(value)
    except ValueError:
        return False
    with suppress(TypeError):
        if set(map(type, weights)) <= {int, float} and "".join(indices).isdecimal():
            return True
    return all(map(is_index, indices)) and all(_scalar_shape(plain(weight)) in ("int", "float") for weight in weights)


def _shape_of_dicts(dicts: list[dict[Any, Any]]) -> str | None:
    """Return the shape of every dict that is not empty, if their keys and values show it all at once."""
    keys = set(chain.from_iterable(dicts))
    if not any(is_index(key) or key in ("indices", "values") for key in keys):
        return "object"
    weights = set(map(type, chain.from_iterable(map(dict.values, dicts))))
    return "sparse" if weights <= {int, float} and all(type(key) is str and is_index(key) for key in keys) else None


def _literal(text: str | None) -> Any:
    try:
        return value if text and isinstance(value := parse_literal(text), (list, dict)) else None
    except ValueError:
        return None


class Shapes:
    """`rows` counts values by shape, and `first` has the first row of each. `items` and `lengths` describe the lists.

    A shape with no rows is one that an Arrow type declares.
    """

    def __init__(self, column: Column) -> None:
        self.rows: Counter[str] = Counter()
        self.first: dict[str, int] = {}
        self.lengths: Counter[int] = Counter()
        self.items: set[str] = set()
        self.is_fixed_length = False
        self._strings = self._take_values(column) if isinstance(column, list) else self._take_array(column)

    def _count(self, shape: str, mask: pa.Array) -> None:
        self.rows[shape] += mask.true_count
        if (row := first_true(mask)) is not None:
            self.first.setdefault(shape, row)

    def _count_lengths(self, lengths: pa.Array) -> None:
        for found in lengths.drop_null().value_counts().to_pylist():
            self.lengths[found["values"]] += found["counts"]

    def _take_array(self, column: pa.Array) -> pa.Array | None:
        """Count all but the strings, which are returned."""
        shape = _arrow_shape(column.type)
        if shape == "string":
            self.rows[shape] += 0
            return column
        if is_list(column.type) and (item := _arrow_shape(column.type.value_type)) in _SCALARS.values():
            shape = "list"
            self.items.add(str(item))
            self._count_lengths(column.value_lengths())
            if isinstance(column.type, pa.FixedSizeListType):
                self.is_fixed_length = True
                self.lengths[column.type.list_size] += 0
        if shape is None:
            return self._take_values(values_of(column))
        self._count(shape, column.is_valid())
        return None

    def _take_values(self, values: list[Any]) -> pa.Array | None:
        types = set(map(type, values)) - {NONE}
        if types == {str}:
            with suppress(UnicodeError):
                return pa.array(values, pa.large_string())
        if types <= {int, bool, float}:
            shapes = [_SCALARS.get(type(value)) if value == value else None for value in values]
        elif types == {dict} and (common := _shape_of_dicts(list(filter(None, values)))):
            shapes = [common if value else None if value is None else "empty" for value in values]
        elif types == {list} and self._take_plain_lists([value for value in values if value is not None]):
            shapes = [None if value is None else "list" for value in values]
        else:
            shapes = [self._shape(value) for value in values]
        for shape, rows in Counter(shapes).items():
            if shape and shape != "string":
                self.rows[shape] += rows
                self.first.setdefault(shape, shapes.index(shape))
        if "string" not in shapes:
            return None
        pairs = zip(values, shapes, strict=True)
        strings = [str(value).encode(errors="replace") if shape == "string" else None for value, shape in pairs]
        return pa.array(strings, pa.large_string())

    def _take_plain_lists(self, lists: list[list[Any]]) -> bool:
        """Do for all the lists at once what `_shape` does for each, unless one holds more than plain scalars."""
        others = [held for held in lists if len(held) < LONG_VECTOR or type(held[0]) is not float]
        items = list(chain.from_iterable(others))
        if not set(map(type, items)) <= {NONE, *_SCALARS}:
            return False
        self.items |= {_SCALARS[found] for found in {type(item) for item in items if item == item} - {NONE}}
        if len(others) < len(lists):
            self.items.add("float")
        self.lengths.update(map(len, lists))
        return True

    def _shape(self, value: Any) -> str | None:
        if isinstance(value, Mapping):
            return "empty" if not value else "sparse" if _is_sparse(value) else "object"
        if hasattr(value, "tocoo"):
            return "sparse"
        if not (isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)):
            return None if (value := plain(value)) is None else _scalar_shape(value)
        if len(value) >= LONG_VECTOR and isinstance(value[0], float | np.floating):
            self.items.add("float")
        elif len(value) and isinstance(value[0], dict) and value[0].keys() == {"key", "value"} and _is_sparse(value):
            return "sparse"
        else:
            self.items |= {_scalar_shape(item) for item in map(plain, value) if item is not None}
        self.lengths[len(value)] += 1
        return "list"

    def _take(self, shape: str, fits: pa.Array) -> None:
        if fits.true_count:
            self._count(shape, fits)
            self._strings = without(self._strings, fits)

    @property
    def has_strings(self) -> bool:
        return self._strings is not None and bool(self._strings.null_count < len(self._strings))

    def find_vectors(self, expected: bool) -> None:
        """Count the strings that spell vectors. Where one is `expected`, they need no square brackets."""
        written = matches(self._strings, _ANY_VECTOR if expected else _BRACKETED_VECTOR)
        if written.true_count:
            self.items.add("float")
            self._count_lengths(count_components(without(self._strings, pc.invert(written))))
            self._take("list", written)

    def find_spellings(self, spelling: Spelling) -> None:
        """Count the strings that spell something else, in a format that cannot say so itself."""
        texts = self._strings = spelling.without_nulls(self._strings)
        if spelling.date_format:
            dates = [text for text in texts.drop_null().unique().to_pylist() if spelling.fits_date_format(text)]
            self._take("timestamp", pc.is_in(texts, pa.array(dates, texts.type)))
        if pc.match_substring_regex(texts, "^[０-９－]").true_count:
            self._strings = pc.utf8_normalize(self._strings, "NFKC")
        for shape, pattern in (_CELLS if spelling.cells else _JSON_STRINGS).items():
            if self.has_strings and (fits := matches(self._strings, pattern)).true_count:
                self._take_spelled(shape, fits, spelling)

    def _take_spelled(self, shape: str, fits: pa.Array, spelling: Spelling) -> None:
        cells = without(self._strings, pc.invert(fits))
        if shape == "literal":
            values = [_literal(text) for text in cells.to_pylist()]
            self._take_values(values)
            self._strings = without(self._strings, pa.array([value is not None for value in values]))
            return
        if shape == "timestamp":
            spelling.learn_date_order(cells)
        elif shape == "int" and pc.max(pc.binary_length(cells)).as_py() > 18:
            shape = "int" if all(-(2**63) <= int(cell) < 2**63 for cell in cells.drop_null().to_pylist()) else "digits"
        elif shape == "float" and spelling.are_grouped_integers(cells):
            shape = "int"
        self._take(shape, fits)

    def finish(self) -> None:
        """The strings that are left are just strings."""
        if self.has_strings:
            self._take("string", pc.is_valid(self._strings))
