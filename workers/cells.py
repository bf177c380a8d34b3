"""K-means cells over one segment's vectors, for searches with a recall target.

Each row lies in its nearest cell, and in a second one chosen so that the two residuals are near orthogonal
(SOAR: Sun et al., 2023), which makes it unlikely that a query misses both. Cells are derived data: they are built in
the background once they are asked for, and kept in the node's cache, never in the collection.
"""

import logging
import threading
from collections import deque
from functools import cached_property

import numpy as np
import pyarrow as pa

from segrank.ranking.codec import table_bytes
from segrank.ranking.native import Array, address
from segrank.ranking.schema import Field
from segrank.ranking.scoring import IP, L2
from segrank.storage.cache import PartCache
from segrank.storage.codes import encode_rows, take_rows, unit_rows
from segrank.storage.segment import Segment, dense_matrix
from segrank.workers.tile import ROWS

_log = logging.getLogger("segrank")

FEWEST_ROWS = 8_192
"""A smaller segment is always scanned in full."""
_LAYOUT = "cells1"
_ROWS_PER_CELL = 64
_MOST_CELLS = 4_096
_SAMPLE_PER_CELL = 32
_ROUNDS = 6
_BLOCK_ROWS = 512


class _Space:
    """Where vectors are clustered: around the segment's centre, and by direction alone unless the metric is L2."""

    def __init__(self, segment: Segment, field: Field) -> None:
        self.by_direction = field.metric != "L2"
        self.centre = segment.part("shape", field.name)["centre"].values.to_numpy()
        self._vectors = dense_matrix(segment.column(field.name))
        self._cosine = field.metric == "COSINE"

    def points(self, rows: Array) -> Array:
        offsets = (unit_rows(self._vectors[rows]) if self._cosine else self._vectors[rows]) - self.centre
        return (unit_rows(offsets) if self.by_direction else offsets).astype(np.float32)


def _distances(products: Array, centroids: Array) -> Array:
    """Return half the squared distances, less a constant for each point."""
    distances: Array = 0.5 * np.einsum("ij,ij->i", centroids, centroids) - products
    return distances


def _train(points: Array, count: int, by_direction: bool) -> Array:
    from scipy.sparse import csr_array

    centroids = points[np.arange(count) % len(points)]
    for _ in range(_ROUNDS):
        blocks = np.array_split(points, len(points) // _BLOCK_ROWS + 1)
        nearest = np.concatenate([_distances(block @ centroids.T, centroids).argmin(axis=1) for block in blocks])
        sizes = np.bincount(nearest, minlength=count)[:, None]
        sums = (
            csr_array((np.ones(len(points), np.float32), (nearest, np.arange(len(points)))), (count, len(points)))
            @ points
        )
        centroids = np.where(sizes > 0, sums / np.maximum(sizes, 1), centroids)
        if by_direction:
            centroids = unit_rows(centroids) * np.linalg.norm(centroids, axis=1).mean()
        centroids = centroids.astype(np.float32)
    return centroids


def _two_cells(points: Array, centroids: Array) -> Array:
    loss = _distances(points @ centroids.T, centroids)
    first = loss.argmin(axis=1)
    residuals = unit_rows(points - centroids[first]).astype(np.float32)
    along = residuals @ centroids.T
    along -= np.einsum("ij,ij->i", residuals, points)[:, None]
    loss += 0.5 * along * along
    loss[np.arange(len(points)), first] = np.inf
    return np.stack([first, loss.argmin(axis=1)], axis=1)


def _build(segment: Segment, field: Field) -> pa.Buffer:
    space, rng = _Space(segment, field), np.random.default_rng(0)
    present = np.flatnonzero(segment.column(field.name).is_valid().to_numpy(zero_copy_only=False))
    count = min(len(present) // _ROWS_PER_CELL // ROWS * ROWS, _MOST_CELLS)
    centroids = _train(space.points(rng.permutation(present)[: count * _SAMPLE_PER_CELL]), count, space.by_direction)
    row_cells = np.zeros((segment.count, 2), np.uint16)
    for block in np.array_split(present, len(present) // _BLOCK_ROWS + 1):
        row_cells[block] = _two_cells(space.points(block), centroids)
    cells = row_cells[present].ravel()
    order = cells.argsort(kind="stable")
    rows = present[order // 2].astype(np.int32)
    placed = centroids if space.by_direction else (centroids + space.centre).astype(np.float32)
    arrays = {
        "cell_codes": take_rows(segment.part("codes", field.name)["bytes"].to_numpy(), segment.count, rows),
        "cell_rows": rows,
        # A row's first copy names the cell after the last, which no query visits.
        "cell_homes": np.where(order % 2, row_cells[rows, 0], count).astype(np.uint16),
        "cell_offsets": cells[order].searchsorted(np.arange(count + 1)),
        "row_cells": row_cells.ravel(),
        "centroids": encode_rows(placed, np.ones(count, bool), IP if space.by_direction else L2)[0],
    }
    return table_bytes(pa.table({name: pa.LargeListArray.from_arrays([0, len(a)], a) for name, a in arrays.items()}))


class Cells:
    """`addresses` are the cell fields of a SEGMENT record, valid while this object lives."""

    def __init__(self, segment: Segment, field: Field) -> None:
        name = f"{segment.checksum('column', field.name):016x}-{field.metric}-{_LAYOUT}"
        table = pa.ipc.open_stream(
            PartCache.from_environment().derived(name, lambda: _build(segment, field))
        ).read_all()
        self._arrays = {name: table[name].chunk(0).values.to_numpy() for name in table.column_names}
        self.addresses = {name: address(array) for name, array in self._arrays.items()}
        self.addresses["cell_count"] = len(self._arrays["cell_offsets"]) - 1


class CelledSegment(Segment):
    """`cells` gains a field once its cells are built, or once it is clear that it gets none."""

    @cached_property
    def cells(self) -> dict[str, Cells | None]:
        return {}


class CellBuilder:
    """Builds one segment's cells at a time, on a thread that does not keep the process alive."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[CelledSegment, Field]] = deque()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._waiting)

    def is_ready(self, segment: CelledSegment, field: Field) -> bool:
        """Say whether the segment has all the cells that it will get; if not, see that they are built."""
        if field.name in segment.cells:
            return True
        if not segment.stores(field.name) or segment.count - segment.column(field.name).null_count < FEWEST_ROWS:
            segment.cells[field.name] = None
            return True
        with self._lock:
            if not any(other is segment and waiting.name == field.name for other, waiting in self._waiting):
                self._waiting.append((segment, field))
                if len(self._waiting) == 1:
                    threading.Thread(target=self._drain, name="segrank-cells", daemon=True).start()
        return False

    def _drain(self) -> None:
        while True:
            segment, field = self._waiting[0]
            try:
                segment.cells[field.name] = Cells(segment, field)
            except Exception:
                _log.exception("cannot build cells; %s stays exact", segment.name, extra={"event": "cells_failed"})
                segment.cells[field.name] = None
            with self._lock:
                self._waiting.popleft()
                if not self._waiting:
                    return
