"""CSV as people save it gives the clean file's rows, or a message with the cause and the option that settles it."""

from datetime import UTC, datetime

import pytest

from segrank.ingest import Source, read_table
from segrank.ingest.batch import BATCH_ROWS
from tests.ingest.reading import kinds, read, refusal

CLEAN = """id,name,zip,price,stock,added,sale
1,Café,01234,1234.5,1200,2024-01-15,true
2,"Shoe, red",99501,0.25,3,2024-02-03,false
"""
ROWS = [
    {"id": 1, "name": "Café", "zip": "01234", "price": 1234.5, "stock": 1200, "sale": True}
    | {"added": datetime(2024, 1, 15, tzinfo=UTC)},
    {"id": 2, "name": "Shoe, red", "zip": "99501", "price": 0.25, "stock": 3, "sale": False}
    | {"added": datetime(2024, 2, 3, tzinfo=UTC)},
]
KINDS = {"id": "int", "name": "string", "zip": "string", "price": "float", "stock": "int", "added": "timestamp"}
SEMICOLONS = CLEAN.replace(",", ";").replace('"Shoe; red"', "Shoe, red")


def dated(first, second):
    return CLEAN.replace("2024-01-15", first).replace("2024-02-03", second)


def column(saved, *cells, **options):
    text = "id;x\n" + "".join(f"{row};{cell}\n" for row, cell in enumerate(cells))
    schema, rows = read(saved(text.replace(";", "\t")), **options)
    return kinds(schema)["x"], [row["x"] for row in rows]


SAME = {
    "clean": CLEAN,
    "byte order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n   \n,,,,,,\n"),
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "pipes": SEMICOLONS.replace(";", "|"),
    "spaces after commas": SEMICOLONS.replace("Shoe, red", '"Shoe, red"').replace(";", ", "),
    "all quoted": "".join('"' + line.replace(";", '","') + '"\n' for line in SEMICOLONS.splitlines()),
    "spaces around names": CLEAN.replace("name,", " name ,"),
    "separator at the ends": CLEAN.replace("\n", ",\n"),
    "sep line": "sep=;\n" + SEMICOLONS,
    "title": "Price list\n" + CLEAN,
    "padded title": "Price list,,,,,,\n,,,,,,\n" + CLEAN,
    "export details": "Exported,today\nBy,the shop\n\n" + CLEAN,
    "comments": "# prices, in euros\n" + CLEAN,
    "pandas row labels": "".join(f"{n},{line}\n" for n, line in zip(["", 0, 1], CLEAN.splitlines(), strict=True)),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1234,5", "1.234,5").replace("1200", "1.200"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace("1234,5", "1\u00a0234,5"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("1200", '"1,200"'),
    "exponents": CLEAN.replace("1234.5", "1.2345E+3"),
    "full-width digits": CLEAN.replace("1200", "１２００"),
    "keys with a point": CLEAN.replace("\n1,", "\n1.0,").replace("\n2,", "\n2.0,"),
    "capital truth": CLEAN.replace("true", "TRUE").replace("false", "False"),
    "day first": dated("15/01/2024", "03/02/2024"),
    "month first": dated("1/15/2024", "2/3/2024"),
    "month first, short year": dated("1/15/24 0:00", "2/3/24 12:00 AM"),
    "dots": dated("15.01.2024", "3.2.2024"),
    "year first": dated("2024/01/15", "2024/2/3"),
    "month names": dated("15 Jan 2024", '"February 3, 2024"'),
    "afternoons": dated("1/14/2024 7:00 pm -05:00", "2/2/2024 12:00:00.000 PM -1200"),
    "zones": dated("2024-01-15T01:00:00+01:00", "2024-02-03 00:00:00 UTC"),
}


@pytest.mark.parametrize("form", SAME)
def test_another_way_of_saving_gives_the_same_rows(saved, form):
    schema, rows = read(saved(SAME[form]))
    assert rows == ROWS
    assert kinds(schema) == KINDS | {"sale": "bool"}


SETTLED = {
    "legacy encoding": (CLEAN.encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
    "utf-16": (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
    "no header": (CLEAN.partition("\n")[2].replace("true", "1"), "--columns", None),
    "totals": (CLEAN + "Total,,,1234.75,1203,,\n", "row 4 looks like a row of totals", {"skip_last": 1}),
    "two headers": ("Item,,,Money,,,\n".replace("Item,,,", "Item,a,b,") + CLEAN, "--skip-rows", {"skip_rows": 1}),
    "quoted decimal commas": (
        CLEAN.replace("1234.5", '"1234,5"').replace("0.25", '"0,25"'),
        "row 2, field 'price': '1234,5' depends on the decimal mark; pass --decimal",
        {"decimal": ","},
    ),
    "fence": ("```csv\n" + CLEAN + "```\n", "Markdown fence", {"skip_rows": 1, "skip_last": 1}),
}


@pytest.mark.parametrize("form", SETTLED)
def test_a_doubtful_file_is_refused_until_an_option_settles_it(saved, form):
    content, message, options = SETTLED[form]
    assert message in refusal(saved(content))
    assert read("t.csv", **options or {"columns": CLEAN.split()[0].split(","), "types": {"sale": "bool"}})[1] == ROWS


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["7", "007"], "string", ["7", "007"]),
        (["+4915112345678", "5"], "string", ["+4915112345678", "5"]),
        (["1", "9223372036854775808"], "string", ["1", "9223372036854775808"]),
        (["-1", "9223372036854775807"], "int", [-1, 2**63 - 1]),
        (["0x1F", "0x20"], "string", ["0x1F", "0x20"]),
        (["1", "n/a", "", "NaN", "#N/A"], "int", [1, None, None, None, None]),
        (["NA", "FR", "null", ""], "string", ["NA", "FR", "null", None]),
        (["1984", "Dune", "[1]", "true"], "string", ["1984", "Dune", "[1]", "true"]),
        (["1.2.3", "10.11.12"], "string", ["1.2.3", "10.11.12"]),
        (["[0.5, 1]", "[2, 3]"], "dense[2]", [[0.5, 1], [2, 3]]),
        (["[0.5  1. ]", "[np.float32(2.0), np.float32(3.0)]"], "dense[2]", [[0.5, 1], [2, 3]]),
        (["[1, 2]", "[]", "[3 4 5]"], "list[int]", [[1, 2], [], [3, 4, 5]]),
        (["['a', 'b c']", "['d' 'e']", '["f"]'], "list[string]", [["a", "b c"], ["d", "e"], ["f"]]),
        (['{"a": [1]}', "{'b': None}"], "json", [{"a": [1]}, {"b": None}]),
        (['{"7": 0.5}', "{3: 1, 1: 2}", "{}"], "sparse", [{7: 0.5}, {1: 2, 3: 1}, {}]),
    ],
)
def test_a_column_takes_the_type_of_all_its_cells(saved, cells, kind, values):
    assert column(saved, *cells) == (kind, values)


@pytest.mark.parametrize(
    ("cells", "message", "options", "values"),
    [
        (["1,234", "5,678"], "--decimal", {"decimal": "."}, [1234, 5678]),
        (["1,234", "5,678"], "--decimal", {"decimal": ","}, [1.234, 5.678]),
        (["1.5", "2.5", "#DIV/0!"], "row 4, field 'x': '#DIV/0!'", {"nulls": ["#DIV/0!"]}, [1.5, 2.5, None]),
        (["1", "2", "about 3"], "--type 'x=string'", {"types": {"x": "string"}}, ["1", "2", "about 3"]),
        (["01/02/2024"], "--date-format", {"date_format": "%d/%m/%Y"}, [datetime(2024, 2, 1, tzinfo=UTC)]),
        (["24/01/15"], "--date-format", {"date_format": "%y/%m/%d"}, [datetime(2024, 1, 15, tzinfo=UTC)]),
        (["2024-02-30"], "is not a date", {"types": {"x": "string"}}, ["2024-02-30"]),
        (["15.01.2024 25:00"], "25:00 is not a time of day", {"nulls": "15.01.2024 25:00"}, [None]),
        (["1.5", "inf"], "not a finite number", {"nulls": "inf"}, [1.5, None]),
        (['"Hi" she said'], "row 2: a quote is misplaced", {"quotes": False}, ['"Hi" she said']),
        (['"open', "next"], "never closed", {"quotes": False}, ['"open', "next"]),
    ],
)
def test_a_doubtful_cell_is_refused_until_an_option_settles_it(saved, cells, message, options, values):
    with pytest.raises(Exception, match=message):
        column(saved, *cells)
    assert column(saved, *cells, **options)[1] == values


def test_a_point_before_three_digits_is_doubtful_only_among_semicolons(saved):
    assert read(saved("id,x\n1,1.234\n"))[1] == [{"id": 1, "x": 1.234}]
    assert "--decimal" in refusal(saved("id;x\n1;1.234\n"))
    assert read(saved("id;x;y\n1;1.234;0.5\n"))[1] == [{"id": 1, "x": 1.234, "y": 0.5}]


@pytest.mark.parametrize(
    ("date_format", "cell"), [("excel", "45306.5"), ("unix", "1705320000"), ("unix_ms", "1705320000000")]
)
def test_a_number_is_a_date_only_in_a_named_format(saved, date_format, cell):
    with pytest.raises(Exception, match="--date-format excel"):
        column(saved, cell, types={"x": "date"})
    found = column(saved, cell, types={"x": "date"}, date_format=date_format)
    assert found == ("timestamp", [datetime(2024, 1, 15, 12, tzinfo=UTC)])


@pytest.mark.parametrize(
    ("usual", "last", "kind", "first"),
    [
        ("5", "5.5", "float", 5.0),
        ("5", "05", "string", "5"),
        ("5", "A5", "string", "5"),
        ("", "5", "int", None),
        ("01/02/2024", "13/02/2024", "timestamp", datetime(2024, 2, 1, tzinfo=UTC)),
    ],
)
def test_the_last_row_can_decide_a_type(saved, usual, last, kind, first):
    found, values = column(saved, *[usual] * (BATCH_ROWS + 1), last)
    assert (found, values[0]) == (kind, first)


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("Title\n\nid,x\n1,2\n", "the header is taken to be row 3"),
        ("id,x\n1,$5.50\n2,$6\n", "row 2: 'x' is read as text because of '$5.50'"),
        ("id,x\n1,5\n2,A5\n", "row 3: 'x' is read as text"),
        ("id,created\n1,45306\n", "--date-format excel"),
    ],
)
def test_a_reading_that_may_surprise_is_noted(saved, caplog, content, note):
    read(saved(content))
    assert note in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,a,b\n1,x,y\n\n2,x\n", "t.csv row 4 has 2 cells and the header has 3: it ends before the field 'b'"),
        ("id,a\n1,x\n2,x,y\n3,z\n", "t.csv row 3 has 3 cells and the header has 2: 'y' comes after the last field"),
        ("id,a\n1,x,y\n2,x,y\n", "t.csv row 2 has 3 cells"),
        ("id,a,a\n1,2,3\n", "2 columns named 'a'"),
        ('id,a\n1,"two\nlines"\n2,b\n1,c\n', "t.csv row 4, field 'id': the primary key 1 repeats t.csv row 2"),
        ("id,a\n1,x\n,y\n", "t.csv row 3, field 'id': the primary key has no value"),
        ('id,v\n1,"[1.0, 2.0]"\n2,"[1.0, ..., 2.0]"\n3,"[1.0, 2.0]"\n', "t.csv row 3, field 'v'"),
        ('id,vector\n1,"[1.0 2.0 ... 3.0]"\n', "cut short"),
        ('id,vector\n1,"[1.0, nan]"\n', "t.csv row 2, field 'vector': component 2 is nan"),
        ("id,a\n9.78E+12,x\n", "t.csv row 2, field 'id': 9.78E+12 has lost its last digits"),
        ("id,a\n\n1,x,y\n2,x,y\n", "t.csv row 3 has 3 cells"),
        ("id,a\n1,0001-01-01T00:00:00+05:00\n", "outside the years"),
        ("id,a\n1,x\n".encode("utf-16-le"), "--encoding utf-16-le"),
        ("", "t.csv is empty"),
    ],
)
def test_a_fault_is_reported_with_its_place(saved, content, message):
    assert message in refusal(saved(content))


def test_names_match_in_any_case_and_spacing(saved):
    schema, _ = read(saved("Item ID,Unit Price,名前\n1,2.5,靴\n"), id="item_id", text="名前")
    assert (schema.key, schema.names) == ("Item ID", ["Item ID", "Unit Price", "名前"])
    later = Source(saved("名前,unit_price,ITEM ID\n007,3,2\n")).table(schema)
    assert later.to_pylist() == [{"Item ID": 2, "Unit Price": 3.0, "名前": "007"}]


def test_an_unknown_column_is_refused_unless_it_is_excluded(saved):
    schema, _ = read(saved("id,price\n1,2.5\n"))
    with pytest.raises(Exception, match=r"unknown field 'prize'; did you mean 'price'\? \(--exclude"):
        Source(saved("id,prize\n2,3\n")).table(schema)
    assert Source("t.csv", exclude="prize").table(schema).to_pylist() == [{"id": 2, "price": None}]
    assert "did you mean 'prize'" in refusal("t.csv", exclude="prizes")


def test_a_table_needs_no_key(saved):
    table = read_table(
        saved("q1  0 7 1\nq1  0 7 2\n"), {"doc": "string"}, delimiter="space", columns=[*"qz", "doc", "n"]
    )
    assert table.to_pydict() == {"q": ["q1", "q1"], "z": [0, 0], "doc": ["7", "7"], "n": [1, 2]}
