"""Python values as JSON and plain arrays. Nothing in a file can name code to run.

A JSON scalar or list stands for itself. Anything else is an object with one key, its kind. Under
that key are the value's named parts or, for a NumPy array, its number among the file's arrays.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields
from datetime import date, datetime
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

_PLAIN_DTYPE_KINDS = "biufUSMm"  # NumPy saves these without pickle.
_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")

Builders = Mapping[str, Callable[..., object]]
"""For the name of each kind, the function that builds a value from its named parts."""


class Kind(NamedTuple):
    """A class that may be stored: how to take one apart, and to build one from the named parts."""

    type: type
    parts: Callable[[Any], Mapping[str, object]]
    build: Callable[..., object]


def _attributes(*names: str) -> Callable[[object], dict[str, object]]:
    """A function that takes a value apart into the attributes with these names."""
    return lambda value: {name: getattr(value, name) for name in names}


def record(cls: type) -> Kind:
    """The kind of a dataclass, which is stored as the fields that its constructor takes."""
    names = [field.name for field in fields(cls) if field.init]
    return Kind(cls, _attributes(*names), cls)


def _set_parts(items: set[object] | frozenset[object]) -> dict[str, object]:
    # Sorting makes the file the same in every run.
    return {"items": sorted(items, key=repr)}


def _date_parts(value: date) -> dict[str, object]:
    return {"iso": value.isoformat()}


def _matrix(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
    matrix = sparse.csr_array((data, indices, indptr), shape)
    matrix.check_format()  # SciPy would otherwise trust the file's indices.
    return matrix


def _column_parts(column: pd.Series | pd.Index) -> dict[str, object]:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return {"values": column.array, "dtype": None}
    if isinstance(column.dtype, np.dtype):
        return {"values": column.to_numpy(), "dtype": str(column.dtype)}
    # The values of pandas's own types, such as nullable integers, are stored one by one.
    return {"values": column.to_numpy(object), "dtype": str(column.dtype)}


def _multi_index_parts(index: pd.MultiIndex) -> dict[str, object]:
    return {"levels": list(index.levels), "codes": list(index.codes), "names": list(index.names)}


def _frame_parts(frame: pd.DataFrame) -> dict[str, object]:
    series = [_column_parts(column) for _, column in frame.items()]
    return {"index": frame.index, "columns": frame.columns, "series": series}


def _frame(index: pd.Index, columns: pd.Index, series: list[dict[str, object]]) -> pd.DataFrame:
    # The frame is put together by position, since names may repeat on either axis.
    by_position = {
        position: pd.Series(parts["values"], dtype=parts["dtype"])
        for position, parts in enumerate(series)
    }
    frame = pd.DataFrame(by_position, range(len(index)))
    return frame.set_axis(index).set_axis(columns, axis=1)


def _generator(state: dict[str, Any]) -> np.random.Generator:
    allowed = {name: getattr(np.random, name) for name in _GENERATORS}
    bit_generator = allowed[state["bit_generator"]]()
    bit_generator.state = state
    return np.random.Generator(bit_generator)


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    result = np.random.RandomState(_generator(state).bit_generator)
    result.set_state(state)
    return result


# The first that fits is taken, so a subclass comes before its base.
_BUILT_IN = {
    "tuple": Kind(tuple, lambda value: {"items": list(value)}, lambda items: tuple(items)),
    "set": Kind(set, _set_parts, lambda items: set(items)),
    "frozenset": Kind(frozenset, _set_parts, lambda items: frozenset(items)),
    "dict": Kind(
        dict,
        lambda value: {"items": [list(pair) for pair in value.items()]},
        lambda items: dict(items),
    ),
    "bytes": Kind(bytes, lambda value: {"hex": value.hex()}, lambda hex: bytes.fromhex(hex)),
    "NA": Kind(type(pd.NA), _attributes(), lambda: pd.NA),
    "NaT": Kind(type(pd.NaT), _attributes(), lambda: pd.NaT),
    "time": Kind(datetime, _date_parts, lambda iso: pd.Timestamp(iso)),
    "date": Kind(date, _date_parts, lambda iso: date.fromisoformat(iso)),
    "interval": Kind(pd.Interval, _attributes("left", "right", "closed"), pd.Interval),
    "csr": Kind(sparse.csr_array, _attributes("data", "indices", "indptr", "shape"), _matrix),
    "categorical": Kind(
        pd.Categorical, _attributes("codes", "categories", "ordered"), pd.Categorical.from_codes
    ),
    "range": Kind(pd.RangeIndex, _attributes("start", "stop", "step", "name"), pd.RangeIndex),
    "multi-index": Kind(pd.MultiIndex, _multi_index_parts, pd.MultiIndex),
    "index": Kind(
        pd.Index,
        lambda index: _column_parts(index) | {"name": index.name},
        lambda values, dtype, name: pd.Index(values, dtype, name=name, tupleize_cols=False),
    ),
    "series": Kind(
        pd.Series,
        lambda series: _column_parts(series) | {"index": series.index, "name": series.name},
        lambda values, **others: pd.Series(values, **others),
    ),
    "frame": Kind(pd.DataFrame, _frame_parts, _frame),
    "generator": Kind(
        np.random.Generator, lambda rng: {"state": rng.bit_generator.state}, _generator
    ),
    "random-state": Kind(
        np.random.RandomState, lambda rng: {"state": rng.get_state(legacy=False)}, _random_state
    ),
}


def encode(value: object, kinds: Mapping[str, Kind]) -> tuple[object, list[np.ndarray]]:
    """A JSON tree, and the arrays that it points to. ``kinds`` adds classes, by stable names."""
    arrays: list[np.ndarray] = []
    all_kinds = {**kinds, **_BUILT_IN}

    def encoded(value: object) -> object:
        if isinstance(value, np.str_):
            return str(value)
        # NumPy's scalars come before Python's, since float64 is a subclass of float.
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in _PLAIN_DTYPE_KINDS:
            name = "array" if isinstance(value, np.ndarray) else "scalar"
            arrays.append(np.asarray(value))
            return {name: len(arrays) - 1}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return list(map(encoded, value))
        if isinstance(value, np.ndarray):
            return {"objects": [list(value.shape), *map(encoded, value.flat)]}
        for name, kind in all_kinds.items():
            if isinstance(value, kind.type):
                return {name: {key: encoded(part) for key, part in kind.parts(value).items()}}
        raise ValueError(f"A {type(value).__name__} cannot be saved: {value!r:.60}.")

    return encoded(value), arrays


def decode(tree: object, read_array: Callable[[int], np.ndarray], builders: Builders) -> object:
    """The inverse of `encode`. ``read_array`` gives the array with a number."""
    all_builders = {**builders, **{name: kind.build for name, kind in _BUILT_IN.items()}}

    def decoded(tree: object) -> object:
        if isinstance(tree, list):
            return list(map(decoded, tree))
        if not isinstance(tree, dict):
            return tree
        [(name, content)] = tree.items()
        if name == "array":
            return read_array(content)
        if name == "scalar":
            return read_array(content)[()]
        if name == "objects":
            shape, *elements = content
            return np.fromiter(map(decoded, elements), object).reshape(shape)
        return all_builders[name](**{key: decoded(part) for key, part in content.items()})

    return decoded(tree)
