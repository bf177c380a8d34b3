"""Ranking by brute force, in plain Python that shares nothing with the engine.

Rows and requests are dicts. A filter is a `Where`: the engine reads its text, and the oracle calls its predicate.
Text is lower-case words with spaces between them.
"""

import math
import struct
from collections import Counter

import xxhash

WORD = 2**64


class Where(str):
    def __new__(cls, text, holds):
        self = super().__new__(cls, text)
        self.holds = holds
        return self


def float32(value):
    return struct.unpack("f", struct.pack("f", value))[0]


def random_value(key, seed):
    def rotate(x, by):
        x %= WORD
        return (x << by | x >> (64 - by)) % WORD

    def mix(x):
        for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
            x = (x ^ x >> 33) * factor % WORD
        return x ^ x >> 33

    key = xxhash.xxh3_64_intdigest(key.encode()) if isinstance(key, str) else key % WORD
    seed, c1, c2 = seed % WORD, 0x87C37B91114253D5, 0x4CF5AD432745937F
    a = ((rotate(key ^ seed ^ rotate(key * c1, 31) * c2, 27) + seed) * 5 + 0x52DCE729) % WORD
    b = ((rotate(seed ^ rotate(seed * c2, 33) * c1, 31) + a) * 5 + 0x38495AB5) % WORD
    a = ((a ^ 16) + (b ^ 16)) % WORD
    b = ((b ^ 16) + a) % WORD
    return float32((mix(a) + mix(b)) % 2**52 / 2**52)


def normalize(score, metric):
    angle = math.atan(score) / math.pi
    return {"COSINE": (1 + score) / 2, "IP": 0.5 + angle, "BM25": 2 * angle, "L2": 1 - 2 * angle, None: score}[metric]


def bm25_scores(texts, query):
    counted = [Counter((text or "").split()) for text in texts]
    average = sum(words.total() for words in counted) / max(len(counted), 1)
    holding = {word: sum(word in words for words in counted) for word in query.split()}
    scores = []
    for words in counted:
        parts = [
            math.log(1 + (len(counted) - holding[word] + 0.5) / (holding[word] + 0.5))
            * words[word] * 2.2 / (words[word] + 1.2 * (0.25 + 0.75 * words.total() / average))
            for word in query.split()
            if word in words
        ]  # fmt: skip
        scores.append(math.fsum(parts) if parts else None)
    return scores


def vector_score(stored, query, metric):
    if isinstance(query, dict):
        shared = [float32(weight) * float32(stored[at]) for at, weight in query.items() if weight and stored.get(at)]
        return math.fsum(shared) if shared else None
    pairs = [(float32(a), float32(b)) for a, b in zip(query, stored, strict=True)]
    if metric == "L2":
        return math.fsum((a - b) ** 2 for a, b in pairs)
    product = math.fsum(a * b for a, b in pairs)
    if metric == "IP":
        return product
    return product / (math.sqrt(math.fsum(a * a for a, _ in pairs)) * math.sqrt(math.fsum(b * b for _, b in pairs)))


def function_value(function, row, key):
    if function.get("filter") and not function["filter"].holds(row):
        return None
    value = function["weight"]
    if "random_score" in function:
        source = row.get(function["random_score"].get("field", key))
        if source is None:
            return None
        value *= random_value(source, function["random_score"]["seed"])
    if spec := function.get("field_value"):
        amount = spec.get("missing") if row.get(spec["field"]) is None else row[spec["field"]]
        if amount is None:
            return None
        amount = {"none": amount, "log1p": math.log1p(max(amount, 0)), "sqrt": math.sqrt(max(amount, 0))}
        value *= min(amount[spec.get("modifier", "none")], spec.get("cap", math.inf))
    return value


def decay_factor(decay, value):
    if value is None:
        return 1.0
    x, at_scale = (
        max(0, abs(value - decay["origin"]) - decay.get("offset", 0)) / decay["scale"],
        decay.get("decay", 0.5),
    )
    return {"exp": at_scale**x, "gauss": at_scale ** (x * x), "linear": max(0, 1 - (1 - at_scale) * x)}[
        decay["function"]
    ]


def apply_rules(levels, row, score, metric, key):
    """Return the final score, and the metric that it is still in."""
    for level in levels:
        if boost := level.get("boost"):
            boost = boost if "functions" in boost else {"functions": [boost], "norm_score": boost.get("norm_score")}
            if boost.get("norm_score"):
                score, metric = normalize(score, metric), None
            values = [value for f in boost["functions"] if (value := function_value(f, row, key)) is not None]
            if values:
                folded = sum(values) if boost.get("function_mode") == "sum" else math.prod(values)
                score = score + folded if boost.get("boost_mode") == "sum" else score * folded
        if decay := level.get("decay"):
            if decay.get("norm_score") or metric == "L2":
                score, metric = normalize(score, metric), None
            factor = decay_factor(decay, row.get(decay["field"]))
            score *= factor if score >= 0 else 2 - factor
    return score, metric


def in_range(raw, stream, metric):
    if metric == "L2":
        return stream.get("range_filter", -math.inf) <= raw < stream.get("radius", math.inf)
    return stream.get("radius", -math.inf) < raw <= stream.get("range_filter", math.inf)


def rank_stream(rows, stream, request, metric, key):
    """Return every (row, score) best first, and the metric that the scores are still in."""
    values = [row.get(stream["field"]) for row in rows]
    if metric == "BM25":
        raws = bm25_scores(values, stream["query"])
    else:
        raws = [None if value is None else vector_score(value, stream["query"], metric) for value in values]
    scored, left_in = [], metric
    for row, raw in zip(rows, raws, strict=True):
        passes = all(level["filter"].holds(row) for level in (stream, request) if level.get("filter"))
        if raw is not None and passes and in_range(raw, stream, metric):
            score, left_in = apply_rules((stream, request), row, raw, metric, key)
            scored.append((row, score))
    return sorted(scored, key=lambda hit: (hit[1] if left_in == "L2" else -hit[1], hit[0][key])), left_in


def top_groups(ranked, request):
    """Return lists of hits, in the order of each list's best. Without grouping, each hit is its own list."""
    if "group_by" not in request:
        return [[hit] for hit in ranked]
    groups = {}
    for hit in ranked:
        groups.setdefault(hit[0].get(request["group_by"]), []).append(hit)
    return [hits[: request.get("group_size", 1)] for hits in groups.values()]


def shares(ranked, metric, fusion):
    scores = [score for _, score in ranked]
    if fusion["reranker"] == "rrf":
        return [1 / (fusion.get("k", 60) + rank) for rank in range(1, len(scores) + 1)]
    if fusion.get("norm_score", "minmax") != "minmax":
        return [normalize(score, metric if fusion["norm_score"] or metric == "L2" else None) for score in scores]
    return [1.0 if scores[0] == scores[-1] else (score - scores[-1]) / (scores[0] - scores[-1]) for score in scores]


def ranking(rows, request, metrics, key="id"):
    """Return the whole ranking as (row, score). `metrics` maps each searched field to COSINE, IP, L2 or BM25."""
    streams, fusion = request["streams"], request.get("fusion")
    lists = [rank_stream(rows, stream, request, metrics[stream["field"]], key) for stream in streams]
    if fusion is None and len(streams) == 1:
        return lists[0][0]
    fusion, fused = fusion or {"reranker": "rrf"}, {}
    for stream, (ranked, metric), weight in zip(streams, lists, fusion.get("weights", [1] * len(lists)), strict=True):
        kept = top_groups(ranked, request)[: stream.get("limit", max(100, request.get("limit", 10)))]
        kept_keys = {row[key] for hits in kept for row, _ in hits}
        cut = [hit for hit in ranked if hit[0][key] in kept_keys]
        for (row, _), share in zip(cut, shares(cut, metric, fusion), strict=True):
            fused.setdefault(row[key], (row, []))[1].append(weight * share)
    fold = {"sum": sum, "max": max, "avg": lambda parts: sum(parts) / len(parts)}[fusion.get("score_mode", "sum")]
    ruled = [(row, apply_rules([fusion], row, fold(parts), None, key)[0]) for row, parts in fused.values()]
    return sorted(ruled, key=lambda hit: (-hit[1], hit[0][key]))


def search(rows, request, metrics, key="id"):
    """Return the requested page as (id, score)."""
    page = top_groups(ranking(rows, request, metrics, key), request)[request.get("offset", 0) :]
    return [(row[key], score) for hits in page[: request.get("limit", 10)] for row, score in hits]


def assert_agrees(hits, rows, request, metrics, key="id"):
    """Scores must match. Two rows may trade places only if their scores differ by rounding alone."""
    expected = search(rows, request, metrics, key)
    found = [(hit.id, hit.score) for hit in hits]
    assert len(found) == len(expected) == len({found_id for found_id, _ in found}), (found, expected, request)
    for (found_id, score), (expected_id, expected_score) in zip(found, expected, strict=True):
        assert math.isclose(score, expected_score, rel_tol=1e-9, abs_tol=1e-13), (found, expected, request)
        if found_id != expected_id:
            true_score = {row[key]: true for row, true in ranking(rows, request, metrics, key)}.get(found_id, math.nan)
            by_rounding = true_score != expected_score or dict(found).get(expected_id, expected_score) != score
            assert by_rounding and math.isclose(true_score, score, rel_tol=1e-9, abs_tol=1e-13), (
                found,
                expected,
                request,
            )
