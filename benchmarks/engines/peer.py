"""What the benchmark needs from another engine."""

import importlib
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.data import Corpus

PEERS = ("qdrant", "faiss", "bm25s", "numpy")

Setting = dict[str, Any]
Ladder = list[Setting]
"""Settings in order of rising cost and recall."""
Answers = Sequence[Sequence[int]]


class Peer:
    """Each lives in the module `<name>_peer`, as the class `Engine`."""

    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus

    def build(self) -> dict[str, dict[str, float]]:
        """Build the indexes that are missing, and return what each took."""
        return {}

    def methods(self, workload: str) -> dict[str, list[Ladder]]:
        """Return each way to answer a workload, with the settings to try."""
        raise NotImplementedError

    def prepare(self, workload: str, setting: Setting, queries: Sequence[int]) -> Callable[[], Answers]:
        """Build the requests, which is not timed, and return the call that answers them."""
        raise NotImplementedError


@cache
def open_peer(name: str, folder: Path, work_root: Path) -> Peer:
    peer: Peer = importlib.import_module(f"benchmarks.engines.{name}_peer").Engine(Corpus(folder, work_root))
    return peer


def steps(first: int, last: int) -> list[int]:
    """Return sizes that grow by about a fifth."""
    sizes = [first]
    while sizes[-1] < last:
        sizes.append(min(last, round(sizes[-1] * 1.2) + 1))
    return sizes
