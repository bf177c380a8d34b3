"""Between Arrow's nullable arrays and numpy's, without copying the values."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Mask = NDArray[np.bool_]


def _bits(buffer: pa.Buffer, array: pa.Array) -> Mask:
    bits = np.unpackbits(np.frombuffer(buffer, np.uint8), count=array.offset + len(array), bitorder="little")
    return bits[array.offset :].view(np.bool_)


def _packed(mask: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))


def known(array: pa.Array) -> Mask:
    return _bits(array.buffers()[0], array) if array.null_count else np.ones(len(array), np.bool_)


def is_true(truth: pa.BooleanArray) -> Mask:
    if truth.null_count == len(truth):
        return np.zeros(len(truth), np.bool_)
    holds = _bits(truth.buffers()[1], truth)
    return holds & known(truth) if truth.null_count else holds


def numbers(array: pa.Array) -> NDArray[Any]:
    """View an int64 or float64 array. What lies under a null is arbitrary."""
    dtype = np.float64 if pa.types.is_floating(array.type) else np.int64
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * 8)


def nullable(values: NDArray[Any], valid: Mask) -> pa.Array:
    data = _packed(values) if values.dtype == np.bool_ else pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [_packed(valid), data])


def rows_holding(positions: NDArray[Any], offsets: NDArray[Any]) -> NDArray[np.intp]:
    """Return the row of each position in a flattened column, where row r is `offsets[r]:offsets[r + 1]`."""
    return np.searchsorted(offsets, positions, side="right") - 1


def distinct_per_row(holders: NDArray[Any], codes: NDArray[Any], count: int) -> NDArray[np.intp]:
    """Count the different codes of each of `count` rows, given pairs of a row and a code below 2**32."""
    pairs = np.sort((holders << 32) | codes)
    return np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] >> 32, minlength=count)
