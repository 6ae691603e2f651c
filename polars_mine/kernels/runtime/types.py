"""Aliases for the array types that kernels take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Int64Array = NDArray[np.int64]
Int32Array = NDArray[np.int32]
UInt32Array = NDArray[np.uint32]  # an unsigned index skips the check for negative values
UInt64Array = NDArray[np.uint64]
UInt8Array = NDArray[np.uint8]
Float64Array = NDArray[np.float64]
BoolArray = NDArray[np.bool_]
RecordArray = NDArray[Any]  # of a dtype from `make_record_dtype`
NamedArrays = dict[str, NDArray[Any]]
Index = int | np.integer[Any]  # kernels cast an index to fix its sign or width


def make_record_dtype(names: str, field_type: type = np.int64) -> np.dtype[Any]:
    """Return a dtype whose fields, the space-separated `names`, are attributes."""
    return np.dtype((np.record, [(name, field_type) for name in names.split()]))
