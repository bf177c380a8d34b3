"""The example of Milvus's Boost Ranker guide, computed by the engine."""

from typing import Any, NamedTuple

import numpy as np

from segrank.client.database import Database
from segrank.client.hits import Hit
from segrank.demo.data import CANDIDATES
from segrank.ingest import read_table
from segrank.ranking.request import Boost, Stream

BOOST = Boost(weight=0.5, filter="doctype == 'abstract'")
LIMIT = 5
_DIMENSION = 5


class Step(NamedTuple):
    id: int | str
    doctype: str
    distance: float
    score: float


class Guide(NamedTuple):
    """`segments` holds each segment's worker and boosted list."""

    segments: list[tuple[str, list[Step]]]
    merged: list[Step]


def _explanation(hit: Hit) -> dict[str, Any]:
    assert hit.explanation
    return hit.explanation


def _step(hit: Hit) -> Step:
    return Step(hit.id, hit["doctype"], _explanation(hit)["streams"][0]["raw"], hit.score)


def run_guide(db: Database) -> Guide:
    """The guide gives distances and no vectors, so each row is placed at its distance from the query, the origin."""
    axes = np.eye(_DIMENSION)
    rows = [
        {"id": row["id"], "doctype": row["doctype"], "vector": axes[position % _DIMENSION] * row["score"] ** 0.5}
        for position, row in enumerate(read_table(CANDIDATES).to_pylist())
    ]
    papers = db.create("papers", rows, metrics={"vector": "L2"}, segment_rows=LIMIT)
    query = Stream(field="vector", query=np.zeros(_DIMENSION))
    options: dict[str, Any] = {"boost": BOOST, "output_fields": ["doctype"], "explain": True}
    everything = papers.search(query, segment_candidates=LIMIT, limit=len(rows), **options)
    segments = []
    for segment in papers.info()["segments"]:
        hits = [hit for hit in everything if _explanation(hit)["segment"] == segment["name"]]
        segments.append((str(_explanation(hits[0])["worker"]), list(map(_step, hits))))
    return Guide(segments, list(map(_step, papers.search(query, limit=LIMIT, **options))))
