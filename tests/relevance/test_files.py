import gzip
import json

import pandas as pd
import pytest

from segrank import Field, InvalidData, Schema, read_judgments, read_queries

SCHEMA = Schema(
    key="id", fields=[Field("id", "int"), Field("title", "string", analyzer="standard"), Field("v", "dense", dim=2)]
)
QUERIES = {"007": "rain, wind", "8": "1984"}
JUDGMENTS = {"007": {"01": 2, "d2": 0}, "8": {"d2": 1}}


def saved(tmp_path, name, content):
    path, data = tmp_path / name, content.encode() if isinstance(content, str) else content
    path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("beir.jsonl", '{"_id": "007", "text": "rain, wind", "metadata": {}}\n{"_id": 8, "text": "1984"}\n'),
        ("q.csv", '\ufeffQuery ID,Query\r\n007,"rain, wind"\r\n8,1984\r\n,\r\n'),
        ("q.csv", "title;qid\nrain, wind;007\n1984;8\n"),
        ("msmarco.tsv.gz", "007\train, wind\n8\t1984\n"),
        ("sheet.tsv", '"007"\t"rain, wind"\n8.0\t1984\n'),
        ("q.txt", "id\ttext\n007\train, wind\n8\t1984\n"),
        ("q.json", json.dumps(QUERIES, indent=2)),
        (
            "topics.301",
            "<top>\n<num> Number: 007\n<title> rain,\nwind\n<desc> x\n</top>\n"
            "<top><num>8</num><title>1984</title></top>",
        ),
    ],
)
def test_query_files(tmp_path, name, content):
    assert {query.id: query.text for query in read_queries(saved(tmp_path, name, content), SCHEMA)} == QUERIES


def test_sparse_queries():
    schema = Schema(key="id", fields=[Field("id", "int"), Field("splade", "sparse")])
    assert read_queries([{"splade": {"7": 0.5}}], schema)[0].by_field == {"splade": {7: 0.5}}


def test_a_line_a_query(tmp_path):
    queries = read_queries(saved(tmp_path, "log.txt", 'rain, wind\n\n6" nails\ntitle\nbook, text, pen\n'), SCHEMA)
    assert [(query.id, query.text) for query in queries] == [
        ("1", "rain, wind"), ("3", '6" nails'), ("4", "title"), ("5", "book, text, pen"),
    ]  # fmt: skip


@pytest.mark.parametrize("column", ["v", "embedding"])
def test_vectors_and_filters_beside_the_text(tmp_path, column):
    path = saved(tmp_path, "q.csv", f'id,text,{column},filter\na,rain,"[0.5, 1]",id > 3\n')
    (query,) = read_queries(path, SCHEMA)
    assert (query.text, query.by_field, query.filter) == ("rain", {"v": [0.5, 1.0]}, "id > 3")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("test.tsv", "query-id\tcorpus-id\tscore\n007\t01\t2\n007\td2\t0\n8\td2\t1\n"),
        ("qrels.txt", "007 0 01 2\n007  Q0\td2 0\r\n\n8 0 d2 1\n8 0 d2 1"),
        ("qrels.gz", "007\t0\t01\t2\n007\t0\td2\t0\n8\t0\td2\t1\n"),
        ("bare.csv", "007,01,2\n007,d2,0\n8,d2,1\n"),
        ("sheet.csv", "Judged in May 2024\n\nGrade;Doc ID;Query ID;note\n2,0;01;007;x\n0,0;d2;007;\n1,0;d2;8;\n"),
        ("ranx.json", json.dumps(JUDGMENTS)),
    ],
)
def test_judgment_files(tmp_path, name, content):
    assert read_judgments(saved(tmp_path, name, content)) == JUDGMENTS


def test_judgments_in_memory():
    pairs = pd.DataFrame({"query_id": [1, 1], "doc_id": [5, 6]})
    assert read_judgments(pairs) == read_judgments({1: [5, 6]}) == {"1": {"5": 1, "6": 1}}


def test_an_encoding_is_named_not_guessed(tmp_path):
    path = saved(tmp_path, "qrels.txt", "1 0 café 1\n".encode("utf-16"))
    with pytest.raises(InvalidData, match="--encoding"):
        read_judgments(path)
    assert read_judgments(path, encoding="utf-16") == {"1": {"café": 1}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("qid,doc_id,grade\n", "no judgments"),
        ("qid,doc_id,grade\n1,a,1\n1,a,2\n", "row 3: 'a' is graded both 1 and 2"),
        ("qid,doc_id,grade\n1,a,0.5\n", "row 2: a grade must be a whole number"),
        ("qid,doc_id,grade\n1,a,1\n1,b,\n", "row 3: a grade .* is empty"),
        ("qid,doc_id,grade\n1,a,999999999999\n", "up to 1,000"),
        ("qid,doc_id,grade\n1,,1\n", "row 2: the document id is empty"),
        ("qid,doc_id,stars\n1,a,0\n", "no column for the grade: it has qid, doc_id, stars"),
        ("1 0 a 1\n" * 9 + "1 0 b\n", "line 10 has 3 values"),
        ("1 Q0 a 1 0.9 run\n1 Q0 b 2 0.8 run\n", "no column for the query id"),
    ],
)
def test_bad_judgments_name_the_cause(tmp_path, content, message):
    with pytest.raises(InvalidData, match=message):
        read_judgments(saved(tmp_path, "judgments.csv", content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,text\n1,a\n1,b\n", "the query id '1' is used twice"),
        ("id,text\n1,a\n2,\n", "row 3: the query has no text"),
        ("id,text\n1,a\n,b\n", "row 3: the query has no id"),
        ("id,words\n1,a\n", "no column for the query text"),
        ('id,v\n1,"[1, 2, 3]"\n', "row 2, field 'v'"),
        ("id,text\n", "no queries"),
    ],
)
def test_bad_queries_name_the_cause(tmp_path, content, message):
    with pytest.raises(InvalidData, match=message):
        read_queries(saved(tmp_path, "queries.csv", content), SCHEMA)
