"""The speed targets, each as a ratio of two measurements."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from benchmarks.engines.peer import PEERS
from benchmarks.runs import APPROXIMATE, EXACT, IN_PROCESS, RAY, Row
from benchmarks.timing import CALLERS
from benchmarks.tuning import RECALL
from benchmarks.workloads import DENSE


class Outcome(NamedTuple):
    """`figure` meets the target if it is at least `bound`, or at most `bound` where `at_most` is set."""

    name: str
    figure: float
    bound: float | None = None
    at_most: bool = False
    unit: str = "×"
    detail: str = ""

    @property
    def met(self) -> bool | None:
        if self.bound is None:
            return None
        return self.figure <= self.bound if self.at_most else self.figure >= self.bound

    def plain(self) -> dict[str, Any]:
        return self._asdict() | {"met": self.met}


class _Target(NamedTuple):
    workload: str
    methods: tuple[str, ...]
    times: float
    against: str
    engines: tuple[str, ...]
    method: str | None = None
    engine: str = RAY


_TARGETS = (
    _Target("decay", (EXACT,), 10, "the fastest peer setting", PEERS),
    _Target("promote", (EXACT,), 5, "Qdrant's single prefetch", ("qdrant",), "one prefetch"),
    _Target("promote", (EXACT, APPROXIMATE), 2, "Qdrant's hand-planned prefetches", ("qdrant",), "hand-planned"),
    _Target("shuffle", (EXACT,), 2, "faiss HNSW", ("faiss",), "HNSW"),
    _Target("hybrid", (EXACT,), 3, "Qdrant", ("qdrant",)),
    _Target("bm25", (EXACT,), 1.25, "bm25s", ("bm25s",)),
    _Target("bm25", (EXACT,), 2, "bm25s, both on one core", ("bm25s",), engine=IN_PROCESS),
    _Target("plain", (EXACT,), 0.8, "Qdrant", ("qdrant",)),
    _Target("plain", (APPROXIMATE,), 2, "Qdrant", ("qdrant",)),
    _Target("plain", (APPROXIMATE,), 1, "the fastest faiss setting", ("faiss",)),
)


def _fastest(rows: Sequence[Row], **allowed: Sequence[Any]) -> Row | None:
    """Prefer the rows that reach the recall target."""
    matching = [row for row in rows if all(row[key] in values for key, values in allowed.items())]
    return max(matching, key=lambda row: (row["recall"] >= RECALL, row["per_s"]), default=None)


def _compared(name: str, ours: Row, theirs: Row, times: float) -> Outcome:
    def described(row: Row) -> str:
        return f"{row['per_s']:,.0f} ({row['engine']}, {row['method']}, recall {row['recall']:.3f})"

    # An answer below the recall target does not count, however fast it came.
    ratio = ours["per_s"] / theirs["per_s"] if ours["recall"] >= RECALL else 0.0
    return Outcome(name, ratio, times, detail=f"{described(ours)} against {described(theirs)}")


def outcomes(rows: Sequence[Row], cores: int) -> Iterator[Outcome]:
    """Yield each target whose two sides were measured."""
    for target in _TARGETS:
        alike = {"workload": [target.workload], "cores": [1 if target.engine == IN_PROCESS else cores]}
        ours = _fastest(rows, engine=[target.engine], method=target.methods, driver=["search_many"], **alike)
        theirs = _fastest(rows, engine=target.engines, **alike, **{"method": [target.method]} if target.method else {})
        if ours and theirs:
            name = f"{target.workload}, {' or '.join(target.methods)}: against {target.against}"
            yield _compared(name, ours, theirs, target.times)
    for workload in (*DENSE, "hybrid"):
        alike = {"workload": [workload], "engine": [RAY], "method": [EXACT]}
        many, callers = (_fastest(rows, driver=[driver], **alike) for driver in ("search_many", "threads"))
        if many and callers:
            detail = f"{callers['per_s']:,.0f} against {many['per_s']:,.0f}"
            name = f"{workload}, exact: {CALLERS} threads against search_many"
            yield Outcome(name, callers["per_s"] / many["per_s"], 0.7, detail=detail)
