"""How Ray is imported and started, so that it stays on loopback, reports to nobody and leaves its host as it was."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # A head that has opted out still reports that it did, unless the address is unusable.
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    # Under `uv run`, Ray would upload the current directory and resolve dependencies in every worker.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
}

LOOPBACK = QUIET | {
    # Despite its name, this is what keeps a node on 127.0.0.1 on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",
}

SYSTEM_CONFIG = {
    "worker_niceness": 0,
    # A call to a dead actor fails at once, not a second later.
    "timeout_ms_task_wait_for_death_info": 0,
    # Larger messages go through the object store, which triples the cost of a call.
    "max_direct_call_object_size": 2**22,
    # It would kill workers for the memory that other programs on the machine use.
    "memory_monitor_refresh_ms": 0,
    "task_events_report_interval_ms": 0,
    "enable_metrics_collection": False,
    "event_stats": False,
}

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")
"""Workers are the unit of parallelism. Left alone, each would start a thread for every core."""


@contextmanager
def borrowing_process(environment: dict[str, str]) -> Iterator[None]:
    """Set variables for a call into Ray, then undo them and whatever Ray did to variables, hooks and SIGTERM."""
    variables, excepthook, on_terminate = dict(os.environ), sys.excepthook, signal.getsignal(signal.SIGTERM)
    os.environ.update(environment)
    try:
        yield
    finally:
        for key in os.environ.keys() - variables.keys():
            del os.environ[key]
        os.environ.update({key: value for key, value in variables.items() if os.environ.get(key) != value})
        sys.excepthook = excepthook
        if on_terminate is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Swap one of Ray's private names for a while. It must exist, so that an upgrade cannot go unnoticed."""
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def do_nothing(*arguments: object, **options: object) -> None:
    """Stands in for a part of Ray that must not run."""
