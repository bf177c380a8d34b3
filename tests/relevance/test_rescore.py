import math

import numpy as np
import pytest

import segrank
from segrank import InvalidRequest, Stream


@pytest.fixture
def hits(shop):
    return shop.search(Stream("description", "waterproof"), output_fields=["price", "stock"], explain=True)


def test_the_scorer_orders_the_top(hits):
    calls = []

    def cheapest(shortlist):
        calls.append([hit.id for hit in shortlist])
        return np.array([[-hit["price"]] for hit in shortlist])

    result, expected = (
        segrank.rescore(hits, cheapest, top=6, limit=3),
        sorted(hits[:6], key=lambda hit: hit["price"])[:3],
    )
    assert calls == [hits.ids[:6]] and hits.exact and not result.exact and result.version == hits.version
    assert [(hit.id, hit.score, hit.fields) for hit in result] == [
        (hit.id, -hit["price"], hit.fields) for hit in expected
    ]
    assert result[0].explanation["rescored"] == {"input": expected[0].score, "rank": hits.ids.index(expected[0].id) + 1}
    assert f"to {result[0].score:g}" in segrank.render(result[0].explanation)


def test_ties_go_to_the_smaller_key(hits):
    assert segrank.rescore(hits, lambda shortlist: (0 for _ in shortlist)).ids == sorted(hits.ids)


def test_rules_can_follow_the_scorer(hits):
    ruled = segrank.rerank(
        segrank.rescore(hits, lambda shortlist: [1] * 10), boost=segrank.Boost(2, filter="stock == 0")
    )
    assert ruled.scores == [2 if hit["stock"] == 0 else 1 for hit in ruled] and ruled.scores[0] == 2


def test_no_hits_need_no_scorer(shop):
    assert segrank.rescore(shop.search(Stream("description", "zeppelin")), pytest.fail).ids == []


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ([1], "each of the 2 hits, not 1"),
        (None, "not None"),
        ([[1, 2], [3, 4]], r"shape \(2, 2\)"),
        ([1, math.nan], "NaN"),
    ],
)
def test_bad_scores_are_refused(hits, scores, message):
    with pytest.raises(InvalidRequest, match=message):
        segrank.rescore(hits, lambda shortlist: scores, top=2)
