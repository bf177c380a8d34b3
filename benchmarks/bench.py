"""What the scaling cases share: the corpus as a collection, variants of it, and ways to time them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import segrank
from benchmarks import runs
from benchmarks.data import Corpus
from benchmarks.processes import in_process
from benchmarks.runs import COLLECTION, warm_up
from benchmarks.timing import throughput
from benchmarks.workloads import MEASURED, request

Make = Callable[[int], dict[str, Any]]
"""Returns the request for a query's position."""


def peak_bytes() -> int:
    """Return this process's largest resident size. `getrusage` would count its parent's too."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(status["VmHWM"].split()[0])


@dataclass
class Bench:
    """Everything is made when it is first needed, under `root`. `closing` ends the Ray workers."""

    corpus: Corpus
    root: Path
    cores: list[int]
    seconds: float
    closing: ExitStack
    _baselines: dict[str, float] = field(default_factory=dict)

    @cached_property
    def loaded(self) -> dict[str, float]:
        """What it took to load the corpus, in a process of its own."""
        return in_process(runs.load, self.corpus, self.root)

    @cached_property
    def ray(self) -> segrank.Database:
        return self.closing.enter_context(segrank.connect(self.root, workers=len(self.cores)))

    @cached_property
    def collection(self) -> segrank.Collection:
        """The corpus, on Ray."""
        assert self.loaded
        return self.ray[COLLECTION]

    def requests(self, workload: str, **options: Any) -> Make:
        return partial(request, self.corpus, workload, **options)

    @contextmanager
    def variant(self, data: Any, **options: Any) -> Iterator[segrank.Collection]:
        """Yield a collection of other rows, with a dense field like the corpus's."""
        yield self.ray.create("variant", data, id="id", metrics={"vector": "IP"}, **options)
        self.ray.drop("variant")

    def per_s(self, collection: segrank.Collection, make: Make, queries: Sequence[int] = MEASURED) -> float:
        warm_up(collection, make)
        return throughput(collection, list(map(make, queries)), self.seconds)[0]

    def baseline(self, workload: str) -> float:
        """Return the exact throughput on the corpus."""
        if workload not in self._baselines:
            self._baselines[workload] = self.per_s(self.collection, self.requests(workload))
        return self._baselines[workload]
