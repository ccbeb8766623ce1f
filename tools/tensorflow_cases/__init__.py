"""Small TensorFlow programs whose answers record_tensorflow.py stores. Each family has `cases()`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

FAMILIES = (
    "arithmetic",
    "arrays",
    "indexing",
    "windows",
    "images",
    "flow",
    "state",
    "cells",
    "layers",
    "strings",
    "sparse",
    "examples",
    "preprocessing",
    "pictures",
    "edges",
    "refusals",
)

Array = NDArray[Any]
Function = Callable[..., Any]

_random = np.random.RandomState()


@dataclass
class Case:
    name: str
    # Given a module on which to keep its variables and tables, returns the function to record.
    make: Callable[[Any], Function]
    inputs: Sequence[Array]
    later_calls: Sequence[Sequence[Array]] = ()
    # Inputs that TensorFlow rejects.
    rejected_calls: Sequence[Sequence[Array]] = ()
    forms: Sequence[str] = ("v1", "v2")
    # How many leading extents of each input the v1 form leaves open. None leaves even the rank open.
    open_axes: int | None = 8
    # What the converter's message must hold, for a model that it must refuse.
    refusal: Sequence[str] = ()
    # The same computation in a form that TensorFlow can run on a CPU, where it cannot run the case.
    stand_in: Function | None = None
    # It needs modelet's own operators, so only a server can run it. Its strings are bytes, its calls may
    # differ in shape, and a call that TensorFlow rejects is recorded as such.
    served: bool = False

    def open_shape(self, x: Array) -> list[int | None] | None:
        if self.open_axes is None:
            return None
        return [None if axis < self.open_axes else extent for axis, extent in enumerate(x.shape)]


def case(name: str, function: Function, *inputs: Array, **options: Any) -> Case:
    return Case(name, lambda _: function, inputs, **options)


def served(name: str, function: Function, *calls: Array | Sequence[Array], **options: Any) -> Case:
    """Each call is one array, or a tuple of them."""
    first, *later = ([call] if isinstance(call, np.ndarray) else call for call in calls)
    return Case(name, lambda _: function, first, later, served=True, **options)


def texts(values: Any) -> Array:
    """NumPy's own strings lose a NUL at their end."""
    array = np.array(values, object)
    encoded = [text.encode() if isinstance(text, str) else text for text in array.flat]
    return np.array(encoded, object).reshape(array.shape)


def reseed() -> None:
    _random.seed(0)


def normal(*shape: int) -> Array:
    return np.asarray(_random.standard_normal(shape), np.float32)


def uniform(*shape: int) -> Array:
    return np.asarray(_random.uniform(size=shape), np.float32)


def between(low: int, high: int, *shape: int) -> Array:
    return np.asarray(_random.randint(low, high, shape), np.int32)


def ints(values: Any) -> Array:
    return np.array(values, np.int32)


def longs(values: Any) -> Array:
    return np.array(values, np.int64)


def floats(values: Any) -> Array:
    return np.array(values, np.float32)
