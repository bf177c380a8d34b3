"""Has the workers generate a synthetic collection."""

import shutil
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import Any

import numpy as np

from segrank.client.collection import Collection
from segrank.client.database import Database
from segrank.client.loading import Load
from segrank.ranking.errors import StorageError
from segrank.ranking.schema import Schema
from segrank.storage.manifest import SegmentEntry
from segrank.workers.synthetic import PROPERTY, Data

_SPARE = 1.2


def described_data(schema: Schema) -> Data | None:
    """Return how a collection was generated, or None for one that holds real rows."""
    return Data.parse(schema.properties[PROPERTY]) if PROPERTY in schema.properties else None


def check_disk(root: str, data: Data) -> None:
    if "://" not in root:
        folder = next(path for path in (Path(root), *Path(root).parents) if path.exists())
        needed, free = _SPARE * data.rows * data.row_bytes, shutil.disk_usage(folder).free
        if needed > free:
            raise StorageError(
                f"{data.rows:,} rows need about {needed / 1e9:,.1f} GB, and {folder} has {free / 1e9:,.1f} GB free"
            )


def generate(db: Database, name: str, data: Data, progress: Callable[[float], None] | None = None) -> Collection:
    """Make the collection in one commit, or leave nothing behind. `progress` is told the share that is done."""
    check_disk(db.session.root, data)
    workers = len(db.stats()["workers"])
    data = data.for_workers(workers)
    sizes = np.diff(data.bounds)
    # With the smallest segment counting as full, compaction leaves the layout that was asked for alone.
    with Load(db.session, name, data.row_schema, "create", int(sizes.min())) as load:
        calls: list[Future[Any]] = []
        running: set[Future[Any]] = set()
        try:
            while running or len(calls) < len(sizes):
                while len(running) < workers and len(calls) < len(sizes):
                    segment = {"name": load.segment_name(), "data": data.plain(), "number": len(calls)}
                    calls.append(db.session.submit("generate", collection=name, **segment))
                    running.add(calls[-1])
                done, running = wait(running, return_when=FIRST_COMPLETED)
                for call in done:
                    call.result()
                if progress:
                    progress((len(calls) - len(running)) / len(sizes))
        finally:
            # A file that appeared after the load had tidied up would stay.
            wait(running)
        load.commit([SegmentEntry.from_plain(call.result()) for call in calls])
    return db[name]
