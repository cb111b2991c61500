"""Type aliases, and index arithmetic for arrays that hold subjects end to end."""

import ctypes
import math
import numbers
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
Seed: TypeAlias = "int | np.random.Generator | None"

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)

# glibc gives large blocks back to the system until it has seen a larger one freed. Taking them
# again page by page costs a fifth of a large fit. This block is never touched.
np.empty(30 << 20, np.uint8)


def starts_of(counts: "Indices | list[int]") -> Indices:
    """Where each of consecutive runs starts, followed by their total length."""
    starts = np.zeros(len(counts) + 1, dtype=np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


def positions_of(starts: Indices, runs: Indices) -> Indices:
    """The positions of the chosen runs' members, run after run."""
    counts = starts[runs + 1] - starts[runs]
    packed = starts_of(counts)
    return np.arange(packed[-1]) + np.repeat(starts[runs] - packed[:-1], counts)


def selector(positions: Sequence[int]) -> slice | Indices:
    """An index for these positions: a slice where one will do, since that makes no copy."""
    first = positions[0] if len(positions) else 0
    if list(positions) == list(range(first, first + len(positions))):
        return slice(first, first + len(positions))
    return np.array(positions, dtype=np.int64)


def address_of(array: Any) -> int:
    """That of a contiguous array's first value, in a third of the time of ``array.ctypes.data``."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    except (TypeError, ValueError):  # It is read-only or empty.
        return array.ctypes.data


def row_sums(table: Array) -> Array:
    """Sums along the second axis. For short rows a product is several times faster than ``sum``."""
    return table.dot(_ones(table.shape[1]))


@lru_cache(maxsize=32)
def _ones(n: int) -> Array:
    return np.ones(n)


def whole_number(value: Any, name: str, least: int) -> int:
    """A count that a user gave, which may be written like 1e4."""
    if not (isinstance(value, numbers.Real) and float(value) % 1 == 0 and float(value) >= least):
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(float(value))
