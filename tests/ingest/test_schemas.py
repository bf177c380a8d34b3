"""The schema that data and options lead to."""

from datetime import date
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from tests.ingest.reading import kinds, read, refusal


@pytest.mark.parametrize(
    ("row", "options", "key", "generated"),
    [
        ({"ID": 1, "sku": "a"}, {}, "ID", False),
        ({"_id": "a"}, {}, "_id", False),
        ({"id": 1, "sku": "a"}, {"id": "SKU"}, "sku", False),
        ({"sku": "a"}, {}, "id", True),
        ({"id": 1}, {"id": False}, "auto_id", True),
    ],
)
def test_the_key_is_named_or_id_or_generated(row, options, key, generated):
    schema, rows = read([row], **options)
    assert (schema.key, schema.auto_id, rows) == (key, generated, [row])


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("x", [1, 2.5], "float"),
        ("x", [None, None], "string"),
        ("x", ["2024-01-01"], "string"),
        ("x", [date(2024, 1, 1)], "timestamp"),
        ("x", [Decimal("1.50")], "float"),
        ("x", [UUID(int=1)], "string"),
        ("x", [1, "a", True], "json"),
        ("x", [[1, 2], [3, 4]], "list[int]"),
        ("text_embedding", [[1, 2], [3, 4]], "dense[2]"),
        ("members", [[1, 2], [3, 4]], "list[int]"),
        ("x", [[1.5, 2], [3, 4]], "dense[2]"),
        ("x", [[1.5, 2.5], [3.5], []], "list[float]"),
        ("x", [[[1], [2]]], "json"),
        ("x", [{}, {"3": 1}], "sparse"),
        ("x", [{}, {"3": "c"}], "json"),
        ("x", [{}], "json"),
    ],
)
def test_values_decide_the_kind(name, values, kind):
    assert kinds(read([{name: value} for value in values])[0])[name] == kind


def test_an_empty_table_still_has_its_types():
    types = {"id": pa.string(), "n": pa.int8(), "d": pa.date32(), "v": pa.list_(pa.float32(), 3)}
    schema, rows = read(pa.schema(types | {"s": pa.map_(pa.int32(), pa.float64())}).empty_table())
    assert (kinds(schema), rows) == ({"id": "string", "n": "int", "d": "timestamp", "v": "dense[3]", "s": "sparse"}, [])


def test_a_column_that_declares_json_is_json():
    assert read(pa.table({"x": pa.array(['{"a": 1}', None], pa.json_())}))[1] == [{"x": {"a": 1}}, {"x": None}]


def test_options_shape_the_fields():
    row = {"title": "a", "body": "b", "counts": [0, 0], "weights": {}, "sizes": [1.5, 2.5], "n": "12", "stock": None}
    schema, rows = read(
        [row],
        text={"title": None, "body": "english"},
        metrics={"counts": "l2", "weights": "IP"},
        types={"sizes": "list[float]", "n": int, "stock": "int"},
        defaults={"stock": "5"},
    )
    assert [(field.name, field.metric, field.analyzer) for field in schema.searchable] == [
        ("title", "BM25", "standard"),
        ("body", "BM25", "english"),
        ("counts", "L2", None),
        ("weights", "IP", None),
    ]
    assert rows == [row | {"n": 12, "stock": 5}]


def test_rows_without_a_vector_are_kept_only_when_asked():
    rows = [{"id": 1, "v": None}, {"id": 2, "v": [0.5, 1.0]}]
    assert "row 1, field 'v': the vector is missing" in (message := refusal(rows)) and "--nullable v" in message
    assert read(rows, nullable=["v"])[1] == rows


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"id": "skus"}, "unknown id column 'skus'; did you mean 'sku'?"),
        ({"id": "price"}, "row 1, field 'price': expected a whole number, not 1.5"),
        ({"text": "nme"}, "did you mean 'name'?"),
        ({"text": {"name": "englsh"}}, "english"),
        ({"text": "v"}, "only text can be searched"),
        ({"metrics": {"v": "cosin"}}, "did you mean 'COSINE'?"),
        ({"metrics": {"name": "L2"}}, "holds no vector"),
        ({"types": {"price": "flaot"}}, "did you mean 'float'?"),
        ({"types": {"v": "dense[3]"}}, "the vector has 2 dimensions, not 3"),
        ({"types": {"v": "list[dense]"}}, "a list is written list[int]"),
        ({"defaults": {"price": "free"}}, "expected a number"),
        ({"txet": "name"}, "did you mean 'text'?"),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    assert message in refusal([{"sku": "a", "name": "b", "price": 1.5, "v": [1.0, 2.0]}], **options)
