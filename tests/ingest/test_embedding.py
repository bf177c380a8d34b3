import numpy as np
import pytest

from segrank import InvalidRequest, Stream
from segrank.ingest.embedding import DEFAULT_MODEL, embed_queries
from tests.cli.runner import segrank
from tests.ingest.model import require_model

TEXTS = ["A kitten asleep on the sofa", None, "Interest rates rose again this quarter, the bank said", "  "]


@pytest.fixture(scope="module", autouse=True)
def model():
    require_model()


def test_vectors_follow_the_text_through_writes(db):
    notes = db.create("notes", [{"id": key, "text": text, "n": 0} for key, text in enumerate(TEXTS)], embed="text")
    vectors = notes.get(range(4), output_fields=["text_vector"])["text_vector"].to_pylist()
    assert vectors[1] is None and vectors[3] is None
    np.testing.assert_allclose([vectors[0], vectors[2]], embed_queries(DEFAULT_MODEL, TEXTS[::2]), atol=1e-5)

    def found():
        return notes.search(Stream("text_vector", "cat")).ids

    assert found() == [0, 2]
    notes.update([{"id": 0, "n": 1}, {"id": 1, "text": "cat"}])
    assert found() == [1, 0, 2]
    notes.update({"id": 1, "text": None})
    notes.upsert([{"id": 0, "text": "Tax law"}, {"id": 2, "text": "A small cat"}])
    assert found() == [2, 0]


def test_text_is_cut_at_256_tokens():
    def differ(words):
        endings = embed_queries(DEFAULT_MODEL, ["the " * words + "cat", "the " * words + "dog"])
        return not np.allclose(*endings, atol=1e-6)

    # Two of the 256 mark the start and the end.
    assert differ(253) and not differ(254)


def test_an_unknown_model_is_refused(db):
    with pytest.raises(InvalidRequest, match="did you mean 'all-MiniLM-L6-v2'"):
        db.create("notes", [{"text": "a"}], embed={"text": "all-MiniLM-L6"})


def test_a_csv_alone_gives_hybrid_search(tmp_path):
    rows = f"text\n{TEXTS[0]}\nThe cat scan showed nothing\nInterest rates rose\n"
    segrank("load", tmp_path / "notes", "-", "--text", "text", "--embed", "text", stdin=rows)
    hits = segrank("search", tmp_path / "notes", "sleeping cat", "--explain", "--json").json["hits"]
    assert [[stream["metric"] for stream in hit["explanation"]["streams"]] for hit in hits] == [
        ["BM25", "COSINE"],
        ["COSINE"],
        ["COSINE"],
    ]
    assert hits[1]["fields"]["text"] == TEXTS[0]
