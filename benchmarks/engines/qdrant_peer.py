"""Qdrant Edge: the Qdrant engine as a library, so no network is in its way."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import qdrant_edge as edge

from benchmarks import workloads
from benchmarks.data import Corpus
from benchmarks.engines.peer import Answers, Ladder, Peer, Setting, steps
from benchmarks.workloads import RRF_K, STREAM_TOP, TOP, Weights
from segrank.ranking.analyzers import analyzer

SINGLE, PLANNED = "one prefetch", "hand-planned"
_PROMOTED = edge.FieldCondition("category", match=edge.MatchValue(0))


def _build(corpus: Corpus, folder: Path) -> None:
    """HNSW over int8 codes, BM25 as sparse vectors, and an index on each field that a rule reads. One segment."""
    config = edge.EdgeConfig(
        vectors={"vector": edge.EdgeVectorParams(corpus.vectors.shape[1], edge.Distance.Dot, on_disk=False)},
        sparse_vectors={"text": edge.EdgeSparseVectorParams(modifier=edge.Modifier.Idf, on_disk=False)},
        on_disk_payload=False,
        hnsw_config=edge.HnswIndexConfig(32, 128, 10_000, max_indexing_threads=os.cpu_count() or 1, payload_m=16),
        quantization_config=edge.ScalarQuantizationConfig(edge.ScalarType.Int8, always_ram=True),
        optimizers=edge.EdgeOptimizersConfig(default_segment_number=1, max_segment_size=2**30),
        wal_enabled=False,
    )
    shard = edge.EdgeShard.create(str(folder), config)
    shard.update(edge.UpdateOperation.create_field_index("category", edge.PayloadSchemaType.Integer))
    shard.update(edge.UpdateOperation.create_field_index("age_days", edge.PayloadSchemaType.Float))
    texts = corpus.column("text")
    model = _bm25_model(len(analyzer("standard").tokenize(texts).ids) / len(texts))
    for batch in pq.ParquetFile(corpus.file).iter_batches(4096, columns=["id", "text", "category", "age_days"]):
        points = []
        for row in batch.to_pylist():
            key = row.pop("id")
            vectors = {"vector": corpus.vectors[key].tolist(), "text": model.embed_document(row["text"])}
            points.append(edge.Point(key, vectors, row))
        shard.update(edge.UpdateOperation.upsert_points(points))
    while shard.optimize():
        pass
    shard.flush()
    shard.close()


def _bm25_model(average_length: float = 1.0) -> edge.Bm25:
    """The average length matters to documents only."""
    words = {"tokenizer": edge.TokenizerType.Word, "stopwords": edge.StopwordsSet(), "stemmer": edge.DisabledStemmer()}
    return edge.Bm25(edge.Bm25Config(k=1.2, b=0.75, avg_len=average_length, lowercase=True, **words))


def _params(ef: int, oversampling: float | None = None) -> edge.SearchParams:
    rescored = edge.QuantizationSearchParams(rescore=True, oversampling=oversampling)
    return edge.SearchParams(hnsw_ef=ef, quantization=rescored)


def _aged(first: float, last: float) -> edge.Filter:
    return edge.Filter(must=[edge.FieldCondition("age_days", range=edge.RangeFloat(gte=first, lt=last))])


def _formula(workload: str, prefetches: int) -> edge.Formula:
    term = edge.Expression
    names = ["$score"] if prefetches == 1 else [f"$score[{index}]" for index in range(prefetches)]
    score = term.Max([term.Variable(name) for name in names]) if prefetches > 1 else term.Variable(names[0])
    if workload == "promote":
        bonus = term.Mult([term.Constant(workloads.PROMOTION - 1), term.Condition(_PROMOTED)])
        weight = term.Sum([term.Constant(1.0), bonus])
    else:
        age = term.Variable("age_days")
        weight = term.Decay(edge.DecayKind.Exp, age, term.Constant(0.0), 0.5, workloads.HALF_LIFE_DAYS)
    return edge.Formula(term.Mult([score, weight]), dict.fromkeys(names, 0.0))


class Engine(Peer):
    def build(self) -> dict[str, dict[str, float]]:
        return {"qdrant": self.corpus.built("qdrant", partial(_build, self.corpus))}

    def methods(self, workload: str) -> dict[str, list[Ladder]]:
        depths = [{"prefetch": size} for size in steps(64, 32_768)]
        if workload == "plain":
            return {"HNSW": [[{"ef": ef, "oversampling": more} for ef in steps(16, 4096)] for more in (2.0, 4.0)]}
        if workload == "promote":
            planned = [[{"ef": ef, "prefetch": size} for ef in steps(24, 4096)] for size in (12, 20)]
            return {SINGLE: [depths], PLANNED: [[step | {"planned": True} for step in steps_] for steps_ in planned]}
        if workload == "decay":
            bands = ([15, 45], [12, 36], [10, 45], [5, 20, 50], [20, 60], [30], [45])
            ladders = [[{"prefetch": n, "bands": ends, "planned": True} for n in steps(12, 2048)] for ends in bands]
            return {SINGLE: [depths], PLANNED: ladders}
        if workload == "shuffle":
            return {"HNSW, weighted by the caller": [depths]}
        if workload == "bm25":
            return {"sparse vectors": [[{}]]}
        return {"RRF": [[{"ef": ef} for ef in steps(STREAM_TOP, 4096)]]}

    def prepare(self, workload: str, setting: Setting, queries: Sequence[int]) -> Callable[[], Answers]:
        batch = edge.QueryBatchRequest([self._request(workload, setting, query) for query in queries])
        shard, weights = self._shard, Weights(self.corpus, workload)

        def weighted(points: list[edge.ScoredPoint], seed: int) -> list[int]:
            ids = np.array([point.id for point in points])
            scores = np.array([point.score for point in points]) * weights.of(ids, seed)
            return list(ids[np.argsort(-scores)[:TOP]].tolist())

        if workload == "shuffle":
            return lambda: list(map(weighted, shard.query_batch(batch), queries))
        return lambda: [[point.id for point in points] for points in shard.query_batch(batch)]

    @cached_property
    def _shard(self) -> edge.EdgeShard:
        return edge.EdgeShard.load(str(self.corpus.work / "qdrant"))

    def _text_query(self, query: int) -> edge.Query:
        # Qdrant's own query embedding drops repeats of a word, which BM25 counts.
        model, tokens = _bm25_model(), analyzer("standard").tokens(self.corpus.query_texts[query])
        counts = sorted(Counter(index for token in tokens for index in model.embed_query(token).indices).items())
        sparse = edge.SparseVector([index for index, _ in counts], [count for _, count in counts])
        return edge.Query.Nearest(sparse, using="text")

    def _request(self, workload: str, setting: Setting, query: int) -> edge.QueryRequest:
        ask = partial(edge.QueryRequest, with_payload=False, with_vector=False)
        nearest = edge.Query.Nearest(self.corpus.query_vectors[query].tolist(), using="vector")
        if workload == "plain":
            return ask(TOP, query=nearest, params=_params(setting["ef"], setting["oversampling"]))
        if workload == "bm25":
            return ask(TOP, query=self._text_query(query))
        if workload == "hybrid":
            dense = edge.Prefetch(STREAM_TOP, nearest, params=_params(setting["ef"]))
            # Qdrant's ranks start at 0.
            fusion = edge.Fusion.Rrf(RRF_K + 1)
            return ask(TOP, query=fusion, prefetches=[dense, edge.Prefetch(STREAM_TOP, self._text_query(query))])
        size = setting["prefetch"]
        params = _params(setting.get("ef", size))
        if workload == "shuffle":
            return ask(size, query=nearest, params=params)
        filters: list[edge.Filter | None] = [None]
        if setting.get("planned") and workload == "promote":
            filters.append(edge.Filter(must=[_PROMOTED]))
        elif setting.get("planned"):
            filters += map(_aged, [0, *setting["bands"]], setting["bands"])
        prefetches = [edge.Prefetch(size, nearest, params=params, filter=only) for only in filters]
        return ask(TOP, query=_formula(workload, len(prefetches)), prefetches=prefetches)
