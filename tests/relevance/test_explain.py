import json
import math
import random
from datetime import date

import pytest

import segrank
from segrank import Boost, Decay, FieldValue, InvalidRequest, Stream
from segrank.relevance.rendering import fired_rules, score_parts
from tests import oracle
from tests.generators import METRICS, Corpus


def close(value, expected, scale=0.0):
    return math.isclose(value, expected, rel_tol=1e-9, abs_tol=1e-12 + 1e-12 * scale)


def recompute_rules(steps, score, levels, row):
    """Redo the arithmetic from the explanation alone, and check each value in it against the oracle's."""
    assert [(step["level"], step["rule"]) for step in steps] == [
        (name, rule) for name, level in levels.items() for rule in ("boost", "decay") if rule in level
    ]
    for step in steps:
        score, rule = oracle.normalize(score, step["normalized_by"]), levels[step["level"]][step["rule"]]
        assert close(step["input"], score)
        if step["rule"] == "decay":
            assert step["field_value"] == row[rule["field"]]
            assert close(step["value"], oracle.decay_factor(rule, step["field_value"]))
            score *= step["value"] if score >= 0 else 2 - step["value"]
        else:
            values = [oracle.function_value(function, row, "id") for function in rule["functions"]]
            fired = {function["index"]: function["value"] for function in step["fired"]}
            assert fired == pytest.approx({at: value for at, value in enumerate(values) if value is not None})
            if fired:
                folded = (sum if step["function_mode"] == "sum" else math.prod)(fired.values())
                assert close(step["value"], folded)
                score = score + folded if step["boost_mode"] == "sum" else score * folded
        assert close(step["score"], score)
        score = step["score"]
    return score


def recompute_share(story, fusion):
    if fusion["reranker"] == "rrf":
        return 1 / (fusion["k"] + story["rank"])
    if fusion["norm_score"] == "minmax":
        span = story["best"] - story["worst"]
        return (story["score"] - story["worst"]) / span if span else 1.0
    metric = None if any(step["normalized_by"] for step in story["rules"]) else story["metric"]
    return oracle.normalize(story["score"], metric if fusion["norm_score"] or metric == "L2" else None)


def check_explanation(hit, request, row):
    explanation, shares = hit.explanation, []
    fusion = explanation["fusion"]
    for story in explanation["streams"]:
        stream = request["streams"][story["stream"]]
        assert (story["field"], story["metric"]) == (stream["field"], METRICS[stream["field"]])
        assert (story["terms"] is not None) == (story["field"] in ("text", "sparse"))
        if story["terms"] is not None:
            assert close(sum(story["terms"].values()), story["raw"])
        levels = {"stream": stream, "request": request}
        score = recompute_rules(story["rules"], story["raw"], levels, row)
        assert score == story["score"]
        if fusion:
            assert close(story["normalized"], recompute_share(story, fusion))
            assert story["share"] == story["weight"] * story["normalized"]
            shares.append(story["share"])
    if fusion:
        fused = {"sum": sum(shares), "max": max(shares), "avg": sum(shares) / len(shares)}[
            fusion.get("score_mode", "sum")
        ]
        assert close(fused, fusion["fused"])
        fused = fusion["fused"]
        score = recompute_rules(fusion["rules"], fused, {"fusion": request["fusion"]}, row)
    assert score == explanation["score"] == hit.score
    parts = [part.value for part in score_parts(explanation)]
    assert close(sum(parts), hit.score, scale=sum(map(abs, parts)))


@pytest.mark.parametrize("seed", range(5))
def test_explanations_recompute_their_scores(db, seed):
    rng, corpus = random.Random(seed), Corpus(seed, 120)
    collection = db.create("rows", corpus.rows, schema=corpus.schema, segment_rows=[120, 25][seed % 2])
    collection.delete(ids=[row["id"] for row in corpus.rows[:10]])
    by_key, requests = {row["id"]: row for row in corpus.rows[10:]}, [corpus.request(rng) for _ in range(40)]
    segments = {segment["name"] for segment in collection.info()["segments"]}
    explained = collection.search_many(request | {"explain": True} for request in requests)
    for request, hits, plain in zip(requests, explained, collection.search_many(requests), strict=True):
        assert (hits.ids, hits.scores) == (plain.ids, plain.scores)
        assert json.loads(json.dumps(hits.explanations, allow_nan=False)) == hits.explanations
        for hit in hits:
            check_explanation(hit, request, by_key[hit.id])
            assert hit.explanation["segment"] in segments and hit.explanation["worker"]
            assert f"{hit.score:.6g}" in segrank.render(hit.explanation)
    assert sum(map(len, explained)) > 200


def test_each_terms_share_is_its_own_bm25_score(db):
    texts = ["red shoe", "red hat hat", "blue hat", "blue cap"]
    collection = db.create("rows", [{"id": at, "text": text} for at, text in enumerate(texts)], text=["text"])
    terms = collection.search(Stream("text", "hat red unknown hat"), explain=True)[0].explanation["streams"][0]["terms"]
    expected = {"hat": oracle.bm25_scores(texts, "hat hat")[1], "red": oracle.bm25_scores(texts, "red")[1]}
    assert terms == pytest.approx(expected)


def test_rendering_shows_every_step(db):
    row = {"id": 1, "vector": [3.0, 4.0], "stock": 2, "sold": 16, "added": date(2025, 1, 1)}
    collection = db.create("rows", [row], metrics={"vector": "COSINE"})
    boosts = [
        Boost(1.5, filter="stock > 0", name="in stock"),
        Boost(0.5, field_value=FieldValue("sold", modifier="sqrt")),
    ]
    fusion = segrank.RRF(k=1, decay=Decay("added", origin="2025-01-31", scale="30d"))
    (hit,) = collection.search(Stream("vector", [1, 0]), boost=boosts, fusion=fusion, explain=True)
    assert segrank.render(hit.explanation).splitlines()[:-1] == [
        "vector: COSINE 0.6, rank 1",
        "  boost: 0.6 × 3 = 1.8, the product of",
        "    in stock gives 1.5 (stock > 0)",
        "    sold gives 2 (sold = 16)",
        "  share: 1 × 1 / (1 + 1) = 0.5",
        "rrf fusion: 0.5",
        "  exp decay at added = 2025-01-01: 0.5 × 0.5 = 0.25",
    ]
    assert score_parts(hit.explanation) == [("vector", "stream", 0.5), ("decay on added", "decay", -0.25)]
    assert fired_rules(hit.explanation) == ["in stock ×1.5", "sold ×2", "decay on added ×0.5"]


def test_rendering_needs_an_explanation(shop):
    with pytest.raises(InvalidRequest, match="explain=True"):
        segrank.render(shop.search(Stream("description", "tent"))[0].explanation)
