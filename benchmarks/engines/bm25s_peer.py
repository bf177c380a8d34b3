"""bm25s with its numba backend, in batches."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import bm25s

from benchmarks.engines.peer import Answers, Ladder, Peer, Setting
from benchmarks.truth import K1, B
from benchmarks.workloads import TOP

_WORDS = {"token_pattern": r"[^\W_]+", "stopwords": None, "show_progress": False}


class Engine(Peer):
    def build(self) -> dict[str, dict[str, float]]:
        return {"bm25s": self.corpus.built("bm25s", self._build)}

    def methods(self, workload: str) -> dict[str, list[Ladder]]:
        return {"numba": [[{}]]} if workload == "bm25" else {}

    def prepare(self, workload: str, setting: Setting, queries: Sequence[int]) -> Callable[[], Answers]:
        index, texts = self._index, [self.corpus.query_texts[query] for query in queries]

        def answer() -> Answers:
            tokens = bm25s.tokenize(texts, return_ids=False, **_WORDS)
            return list(index.retrieve(tokens, k=TOP, show_progress=False, n_threads=1).documents.tolist())

        return answer

    def _build(self, folder: Path) -> None:
        index = bm25s.BM25(k1=K1, b=B, method="lucene")
        index.index(bm25s.tokenize(self.corpus.column("text").to_pylist(), **_WORDS), show_progress=False)
        index.save(folder)

    @cached_property
    def _index(self) -> bm25s.BM25:
        index = bm25s.BM25.load(self.corpus.work / "bm25s")
        index.backend = "numba"
        return index
