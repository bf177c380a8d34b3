"""Why each hit has its score, told by the functions that computed it."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from segrank.coordinator.pending import Pending
from segrank.coordinator.retrieval import Probe, Retrieval
from segrank.ranking.analyzers import analyzer
from segrank.ranking.binding import Binding
from segrank.ranking.request import Boost, Ruled
from segrank.ranking.rows import Rows, TableRows
from segrank.ranking.rules import DecayStage, Rules
from segrank.ranking.scoring import bm25_impact

Explanation = dict[str, Any]


class _Tracer:
    def __init__(self, rules: Rules, levels: Sequence[Ruled], rows: Rows, seeds: Sequence[int]) -> None:
        self._rules = rules
        self._binding = Binding(rules, rows)
        self._seeds = seeds
        self._functions: list[Sequence[Boost]] = []
        for level in levels:
            self._functions += ([level.boost.functions] if level.boost else []) + ([()] if level.decay else [])

    def steps(self, row: int, raw: float) -> list[Explanation]:
        steps = []
        traced = self._binding.trace(row, raw, self._seeds)
        for stage, functions, (before, value, score, yielded) in zip(self._rules.stages, self._functions, traced, strict=True):
            step: Explanation
            if isinstance(stage, DecayStage):
                step = {"rule": "decay", "field": stage.field, "function": stage.function}
            else:
                fired = [
                    {"index": index, "name": function.name, "filter": function.filter, "value": amount}
                    for index, (function, amount) in enumerate(zip(functions, yielded.tolist(), strict=True))
                    if not math.isnan(amount)
                ]
                step = {"rule": "boost", "boost_mode": stage.mode, "function_mode": stage.function_mode, "fired": fired}
            steps.append(step | {"normalized_by": stage.normalize, "input": before, "value": value, "score": score})
        return steps


async def _term_shares(retrieval: Retrieval, probe: Probe, rows: Rows) -> list[dict[str, float]] | None:
    field = probe.stream.field
    if not field.analyzer:
        return None
    statistics, asked = await retrieval.text_statistics(field.name), Counter(probe.query)
    _, weights, offsets = statistics.weigh([[token] * count for token, count in asked.items()])
    known = dict(zip((token for token, size in zip(asked, np.diff(offsets), strict=True) if size), weights.tolist(), strict=True))
    shares = []
    for text in rows.column(field.name).to_pylist():
        held = Counter(analyzer(field.analyzer).tokens(text or ""))
        lengths = (held.total(), statistics.average_length)
        shares.append({
            token: weight * bm25_impact(held[token], *lengths, field.k1, field.b)
            for token, weight in known.items()
            if token in held
        })  # fmt: skip
    return shares


async def _explain_stream(retrieval: Retrieval, search: Pending, index: int, rows: Rows) -> list[Explanation | None]:
    """Return, for each hit, its story in one stream, or None if that stream's list does not hold it."""
    probe, listed = search.probes[index], search.lists[index].hits
    stream = probe.stream
    tracer, terms = _Tracer(stream.rules, stream.levels, rows, probe.seeds), await _term_shares(retrieval, probe, rows)
    positions = {key: position for position, key in enumerate(listed["key"].tolist())}
    stories: list[Explanation | None] = []
    for row, key in enumerate(search.hits["key"].tolist()):
        if (position := positions.get(key)) is None:
            stories.append(None)
            continue
        raw, score = float(listed["raw"][position]), float(listed["score"][position])
        stories.append({
            "stream": index, "field": stream.field.name, "metric": stream.field.metric, "rank": position + 1,
            "raw": raw, "terms": terms and terms[row], "rules": tracer.steps(row, raw), "score": score,
        })  # fmt: skip
    return stories


async def explain_hits(retrieval: Retrieval, search: Pending) -> list[Explanation]:
    plan, schema = search.plan, retrieval.schema
    columns = {schema.key} | {stream.field.name for stream in plan.streams if stream.field.analyzer}
    columns = columns.union(*(part.rules.scoring_fields(schema) for part in (*plan.streams, plan.fusion) if part))
    rows = TableRows(schema, await retrieval.fetch(search.hits, list(columns)))
    streams = [await _explain_stream(retrieval, search, index, rows) for index in range(len(plan.streams))]
    workers = {name: reply.worker for reply in retrieval.replies for name in reply.segments}
    explanations = []
    for row, hit in enumerate(search.hits):
        segment = retrieval.manifest.segments[hit["segment"]].name
        own = [stories[row] for stories in streams if stories[row]]
        explanations.append(
            {"score": float(hit["score"]), "streams": own, "fusion": None, "segment": segment, "worker": workers.get(segment)}
        )
    if fusion := plan.fusion:
        tracer = _Tracer(fusion.rules, [fusion.method], rows, search.fusion_seeds)
        options = fusion.method.model_dump(exclude={"boost", "decay", "weights"})
        positions = {key: position for position, key in enumerate(search.fused.hits["key"].tolist())}
        for row, (hit, explanation) in enumerate(zip(search.hits, explanations, strict=True)):
            _add_shares(explanation["streams"], search, positions[hit["key"]])
            explanation["fusion"] = options | {"fused": float(hit["raw"]), "rules": tracer.steps(row, float(hit["raw"]))}
    return explanations


def _add_shares(stories: Any, search: Pending, position: int) -> None:
    assert search.plan.fusion
    for story in stories:
        story["weight"] = float(search.plan.fusion.shares["weight"][story["stream"]])
        story["normalized"] = float(search.fused.values[position, story["stream"]])
        story["share"] = story["weight"] * story["normalized"]
