"""`recall`: approximate when asked, aimed at the boosted top K, and calibrated without help."""

import time

import numpy as np
import pyarrow as pa
import pytest

import segrank
from segrank import Boost, Decay, Stream

ROWS, DIM = 20_000, 24
RULES = {
    "plain": {},
    "rare promotion": {"boost": Boost(3.0, filter="category == 0")},
    "selective filter": {"filter": "category < 3"},
    "mild decay": {"decay": Decay("category", origin=0, scale=400)},
}


def clustered(rng, count):
    centres = np.random.default_rng(0).normal(size=(300, DIM))
    return (centres[rng.integers(0, len(centres), count)] + 0.8 * rng.normal(size=(count, DIM)) + 1).astype(np.float32)


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    rng = np.random.default_rng(1)
    vectors = pa.FixedSizeListArray.from_arrays(clustered(rng, ROWS).ravel(), DIM)
    table = pa.table({"id": np.arange(ROWS), "category": rng.integers(0, 100, ROWS), "COSINE": vectors, "L2": vectors})
    with segrank.connect(tmp_path_factory.mktemp("recall")) as db:
        made = db.create("c", table, metrics={"L2": "L2"}, segment_rows=ROWS // 2)
        for field in ("COSINE", "L2"):
            made.search_many(requests(field, 64, 0, recall=0.9))
        give_up = time.monotonic() + 120
        while any(worker["indexing"] for worker in db.stats()["workers"]) and time.monotonic() < give_up:
            time.sleep(0.05)
        yield made


def requests(field, count, seed, **options):
    return [{"streams": [Stream(field, query)], **options} for query in clustered(np.random.default_rng(seed), count)]


def measured_recall(collection, field, target, **rules):
    collection.search_many(requests(field, 600, 2, recall=target, **rules))
    found, true = (collection.search_many(requests(field, 500, 3, recall=recall, **rules)) for recall in (target, None))
    assert not found[0].exact and true[0].exact
    for approximate, exact in zip(found, true, strict=True):
        true_scores = dict(zip(exact.ids, exact.scores, strict=True))
        assert len(set(approximate.ids)) == len(approximate)
        assert all(true_scores.get(hit.id, hit.score) == hit.score for hit in approximate)
    return np.mean([len(set(a.ids) & set(b.ids)) / len(b) for a, b in zip(found, true, strict=True)])


@pytest.mark.parametrize("field", ["COSINE", "L2"])
@pytest.mark.parametrize("target", [0.8, 0.98])
def test_the_target_is_met_by_visiting_fewer_rows(collection, field, target):
    assert target <= measured_recall(collection, field, target) < 1


@pytest.mark.parametrize("rules", RULES)
def test_the_target_holds_under_rules(collection, rules):
    assert measured_recall(collection, "COSINE", 0.95, **RULES[rules]) >= 0.95


def test_a_selective_filter_is_scanned_in_full(collection):
    assert measured_recall(collection, "COSINE", 0.5, filter="category == 7") == 1


def test_exact_search_builds_no_cells(db, tmp_path, monkeypatch):
    monkeypatch.setenv("SEGRANK_CACHE_DIR", str(tmp_path / "cache"))
    vectors = pa.FixedSizeListArray.from_arrays(clustered(np.random.default_rng(5), 9_000).ravel(), DIM)
    db.create("c", pa.table({"v": vectors})).search_many(requests("v", 300, 0))
    assert not any(worker["indexing"] for worker in db.stats()["workers"])
    assert not (tmp_path / "cache").exists()
