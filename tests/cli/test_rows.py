"""The commands that load, read, change and look after a collection."""

from pathlib import Path

import pytest

from tests.cli.runner import refusal, segrank

VECTOR = "[1, 0, 0, 0, 0, 0, 0, 0]"


def count(*arguments):
    return int(segrank("count", *arguments).out)


def rows(collection, *arguments):
    return segrank("query", collection, "--json", *arguments).json_lines


def test_load_appends_upserts_or_replaces(shop):
    Path("more.csv").write_text(f"ID;Name;Description;Vector\n61;Axe;Sharp;{VECTOR}\n1;Saw;Sharp;{VECTOR}\n")
    assert refusal("load", shop, "more.csv").startswith("more.csv row 3: the primary key id = 1 already exists")
    assert count(shop) == 60
    assert segrank("load", shop, "more.csv", "--upsert", "--text", "description=english", "--json").json["loaded"] == 2
    assert (count(shop), count(shop, "description == 'Sharp'")) == (61, 2)
    assert "'Name' has no analyzer" in refusal("load", shop, "more.csv", "--upsert", "--text", "name")
    assert "Loaded 2 rows" in segrank("load", shop, "more.csv", "--replace", "--text", "name").out
    assert rows(shop, "-f", "name") == [{"ID": 1, "Name": "Saw"}, {"ID": 61, "Name": "Axe"}]


def test_load_flags_shape_the_schema(shop):
    text = "Stock list\nid,Unit price,größe,v,w,junk\n7,?,1,[0 0],[1.5 2],x\n7,2,,,[2.5 1],y\n"
    flags = ["--auto-id", "--type", "größe=string", "--type", "v=dense", "--nullable", "v", "--null", "?", "--dynamic"]
    flags += ["--metric", "L2,w=IP", "--default", "unit_price=9", "--exclude", "junk", "--segment-rows", 1]
    result = segrank("load", "data/t", "-", *flags, "--partition", "p", "--json", stdin=text)
    assert "the header is taken to be row 2" in result.err and len(result.json["segments"]) == 2
    assert [field["metric"] for field in result.json["schema"]["fields"] if field["metric"]] == ["L2", "IP"]
    (found,) = rows("data/t", "`Unit price` == 9 and größe == '1'", "--partition", "p", "-f", "id,v")
    assert (found["id"], found["v"]) == (7, [0, 0])


def test_a_failed_load_leaves_nothing(shop):
    text = 'id,vector\n1,"[1.0, 2.0]"\n2,"[0.0, 0.0]"\n'
    assert "standard input row 3, field 'vector': a zero vector" in refusal("load", "data/t", "-", stdin=text)
    assert not Path("data/t").exists()


def test_writes_are_seen_by_reads(shop):
    assert segrank("insert", shop, f'{{"id": 61, "name": "Axe", "vector": {VECTOR}}}', "--json").json["ids"] == [61]
    assert "already exists" in refusal("insert", shop, f'{{"id": 61, "vector": {VECTOR}}}')
    segrank("upsert", shop, "-", stdin=f'id,name,vector\n2,Saw,"{VECTOR}"\n')
    changes = '{"id": 61, "stock": 5}\n{"id": 3, "price": 1.5}\n'
    assert "Updated 2 rows" in segrank("update", shop, "-", stdin=changes).out
    result = segrank("get", shop, "61,2", 3, 99, "-f", "name,price,stock", "--json")
    assert result.json_lines == [
        {"id": 61, "name": "Axe", "price": None, "stock": 5},
        {"id": 2, "name": "Saw", "price": None, "stock": None},
        {"id": 3, "name": "Squall storm shell", "price": 1.5, "stock": 12},
    ]
    assert "no row has the key 99" in result.err
    sold_out = count(shop, "--filter", "stock == {n}", "--param", "n=0")
    assert segrank("delete", shop, "--filter", "stock == 0", "--json").json["count"] == sold_out > 0
    assert "Deleted 1 row;" in segrank("delete", shop, 61).out
    assert segrank("compact", shop, "--json").json["segments"] == 1
    assert count(shop) == 60 - sold_out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["delete", "data/shop"], "filter"),
        (["delete", "data/shop", "--filter", " "], "filter"),
        (["get", "data/shop", "seven"], "is a whole number, and 'seven' is not"),
        (["update", "data/shop", '{"id": 1, "stok": 1}'], "did you mean 'stock'"),
        (["update", "data/shop", "{id: 1}"], "is not valid JSON"),
        (["count", "data/shpo"], "did you mean 'shop'"),
        (["count", "/"], "does not name a collection"),
        (["drop", "data/shop"], "pass --yes"),
        (["load", "data/shop", "demo/catalogue.csv", "--upsert", "--replace"], "not both"),
        (["load", "demo/catalogue.csv", "data/new"], "no file 'data/new'"),
        (["serch"], "did you mean 'search'"),
    ],
)
def test_a_mistake_changes_nothing(shop, arguments, message):
    assert message in refusal(*arguments)
    assert count(shop) == 60


def test_query_pages_for_people_and_exports_for_programs(shop):
    shown = segrank("query", shop)
    assert len(shown.out.splitlines()) == 21 and "20 of 60 rows" in shown.err
    assert [row["id"] for row in rows(shop, "-n", 2, "--offset", 3)] == [4, 5]
    for form in ("--json", "--csv"):
        exported = segrank("query", shop, "-f", "*,vector", form).out
        segrank("load", "data/copy", "-", "--replace", stdin=exported)
        assert rows("data/copy", "-f", "*,vector") == rows(shop, "-f", "*,vector")


def test_backup_verify_and_drop(shop):
    segrank("backup", shop, "data/saved")
    assert "every checksum matches" in segrank("info", "data/saved", "--verify").out
    assert [line.split()[:2] for line in segrank("info", "data").out.splitlines()[1:]] == [
        ["saved", "60"],
        ["shop", "60"],
    ]
    segment = Path(shop, segrank("info", shop, "--json").json["segments"][0]["name"])
    content = segment.read_bytes()
    segment.unlink()
    segment.write_bytes(content[:-100])
    assert segment.name in segrank("info", shop, "--verify", status=1).err
    segrank("drop", shop, "--yes")
    assert not Path(shop).exists() and count("data/saved") == 60
