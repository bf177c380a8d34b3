"""Fresh processes for measurements: each with its own cores, environment and peak memory."""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar
from unittest import mock

from segrank.cluster.settings import ONE_THREAD

T = TypeVar("T")

_BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
"""Some hosts set these, and they keep OpenBLAS from its fastest kernels."""


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


@contextmanager
def process(cores: Sequence[int] | None = None, **environment: str) -> Iterator[ProcessPoolExecutor]:
    """Yield a process that has started. On one core, its libraries use one thread."""
    own = usable_cores()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with mock.patch.dict(os.environ, (ONE_THREAD if cores and len(cores) == 1 else {}) | environment):
            for name in _BLAS_OVERRIDES:
                os.environ.pop(name, None)
            # Set here and inherited, so that it holds for the threads that imports start.
            os.sched_setaffinity(0, cores or own)
            try:
                started = pool.submit(os.getpid)
            finally:
                os.sched_setaffinity(0, own)
        started.result()
        yield pool


def in_process(
    function: Callable[..., T], *arguments: Any, cores: Sequence[int] | None = None, **environment: str
) -> T:
    with process(cores, **environment) as pool:
        return pool.submit(function, *arguments).result()
