import pytest

import segrank
from segrank import Boost, Decay, RandomScore
from segrank.demo.data import QUERIES
from segrank.relevance.diffing import QueryDiff


def test_moves_overlap_and_rule_shares(db):
    rows = [{"id": key, "text": "a" if key < 6 else "b", "sale": key in (2, 5), "age": 10 * key} for key in range(1, 8)]
    after = {"boost": Boost(2, filter="sale", name="sale"), "decay": Decay("age", origin=0, scale=1e6), "limit": 3}
    found = segrank.diff(db.create("rows", rows, text=["text"]), {"same": "b", "changed": "a"}, None, after)
    changed, same = found.queries
    assert changed.moves == [(2, 2, 1), (5, None, 2), (1, 1, 3), (3, 3, None)]
    assert (changed.overlap, changed.change) == pytest.approx((2 / 3, 1 - (0 + 1 / 2 + 2 / 3) / 3))
    assert (same.id, same.overlap, same.change) == ("same", 1, 0)
    assert found.summary() == {
        "limit": 3, "queries": 2, "changed": 1, "first_hit_changed": 1, "overlap": pytest.approx(5 / 6),
        "entered": 1, "left": 1, "moved": 2,
    }  # fmt: skip
    assert found.rules == [("sale: sale", "share", 1 / 5, 2 / 5), ("decay on age", "median", 30, 50)]


@pytest.mark.parametrize(
    ("before", "after", "change"), [([], [], 0), ([1], [], 1), ([1, 2], [3, 4], 1), ([1], [1, 2], 0.25)]
)
def test_short_and_empty_lists(before, after, change):
    assert QueryDiff.between("q", None, before, after).change == change


def test_a_fresh_seed_is_no_difference(shop):
    shuffled = {"boost": Boost(1, random_score=RandomScore())}
    assert not segrank.diff(shop, QUERIES, shuffled, shuffled).changed
    assert segrank.diff(shop, QUERIES, None, shuffled).changed
