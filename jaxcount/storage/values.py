"""Python values as JSON and plain arrays. Nothing in a file can name code to run.

A JSON scalar or list stands for itself. Anything else is an object with one key, its kind.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from datetime import date, datetime
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

_PLAIN_KINDS = "biufUSMm"
_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")

Builders = Mapping[str, Callable[..., Any]]


class Kind(NamedTuple):
    """A class that may be stored: how to take one apart, and to build one from the named parts."""

    type: type
    parts: Callable[[Any], Mapping[str, Any]]
    build: Callable[..., Any]


def record(cls: type) -> Kind:
    """A dataclass or a named tuple, by its fields."""
    names = [field.name for field in fields(cls)] if is_dataclass(cls) else cls._fields  # type: ignore[attr-defined]
    return Kind(cls, lambda value: {name: getattr(value, name) for name in names}, cls)


def _matrix(data: Any, indices: Any, indptr: Any, shape: Any) -> sparse.csr_array:
    matrix = sparse.csr_array((data, indices, indptr), shape)
    matrix.check_format()
    return matrix


def _column_parts(column: pd.Series | pd.Index) -> dict[str, Any]:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return {"values": column.array, "dtype": None}
    native = isinstance(column.dtype, np.dtype)
    return {"values": column.to_numpy(None if native else object), "dtype": str(column.dtype)}


def _frame(index: pd.Index, columns: pd.Index, series: list[dict[str, Any]]) -> pd.DataFrame:
    parts = {i: pd.Series(x["values"], dtype=x["dtype"]) for i, x in enumerate(series)}
    return pd.DataFrame(parts, range(len(index))).set_axis(index).set_axis(columns, axis=1)


def _generator(state: dict[str, Any]) -> np.random.Generator:
    source = {name: getattr(np.random, name) for name in _GENERATORS}[state["bit_generator"]]()
    source.state = state
    return np.random.Generator(source)


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    result = np.random.RandomState(_generator(state).bit_generator)
    result.set_state(state)
    return result


# The first that fits is taken, so a subclass comes before its base.
_BUILT_IN = {
    "tuple": Kind(tuple, lambda x: {"items": list(x)}, lambda items: tuple(items)),
    "set": Kind(set, lambda x: {"items": sorted(x, key=repr)}, lambda items: set(items)),
    "frozenset": Kind(
        frozenset, lambda x: {"items": sorted(x, key=repr)}, lambda items: frozenset(items)
    ),
    "dict": Kind(
        dict, lambda x: {"items": [list(pair) for pair in x.items()]}, lambda items: dict(items)
    ),
    "bytes": Kind(bytes, lambda x: {"hex": x.hex()}, lambda hex: bytes.fromhex(hex)),
    "NA": Kind(type(pd.NA), lambda _: {}, lambda: pd.NA),
    "NaT": Kind(type(pd.NaT), lambda _: {}, lambda: pd.NaT),
    "time": Kind(datetime, lambda x: {"iso": x.isoformat()}, lambda iso: pd.Timestamp(iso)),
    "date": Kind(date, lambda x: {"iso": x.isoformat()}, lambda iso: date.fromisoformat(iso)),
    "interval": Kind(
        pd.Interval, lambda x: {"left": x.left, "right": x.right, "closed": x.closed}, pd.Interval
    ),
    "csr": Kind(
        sparse.csr_array,
        lambda x: {name: getattr(x, name) for name in ("data", "indices", "indptr", "shape")},
        _matrix,
    ),
    "categorical": Kind(
        pd.Categorical,
        lambda x: {"codes": x.codes, "categories": x.categories, "ordered": x.ordered},
        pd.Categorical.from_codes,
    ),
    "range": Kind(
        pd.RangeIndex,
        lambda x: {name: getattr(x, name) for name in ("start", "stop", "step", "name")},
        pd.RangeIndex,
    ),
    "multi-index": Kind(
        pd.MultiIndex,
        lambda x: {"levels": list(x.levels), "codes": list(x.codes), "names": list(x.names)},
        pd.MultiIndex,
    ),
    "index": Kind(
        pd.Index,
        lambda x: _column_parts(x) | {"name": x.name},
        lambda values, dtype, name: pd.Index(values, dtype, name=name, tupleize_cols=False),
    ),
    "series": Kind(
        pd.Series,
        lambda x: _column_parts(x) | {"index": x.index, "name": x.name},
        lambda values, **others: pd.Series(values, **others),
    ),
    "frame": Kind(
        pd.DataFrame,
        lambda x: {
            "index": x.index,
            "columns": x.columns,
            "series": [_column_parts(c) for _, c in x.items()],
        },
        _frame,
    ),
    "generator": Kind(np.random.Generator, lambda x: {"state": x.bit_generator.state}, _generator),
    "random-state": Kind(
        np.random.RandomState, lambda x: {"state": x.get_state(legacy=False)}, _random_state
    ),
}


def encode(value: Any, kinds: Mapping[str, Kind]) -> tuple[Any, list[np.ndarray]]:
    """A JSON tree, and the arrays that it points to. ``kinds`` adds classes, by stable names."""
    arrays: list[np.ndarray] = []
    known = {**kinds, **_BUILT_IN}

    def tree(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in _PLAIN_KINDS:
            if isinstance(value, np.str_):
                return str(value)
            arrays.append(np.asarray(value))
            return {"array" if isinstance(value, np.ndarray) else "scalar": len(arrays) - 1}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return list(map(tree, value))
        if isinstance(value, np.ndarray):
            return {"objects": [list(value.shape), *map(tree, value.flat)]}
        for name, kind in known.items():
            if isinstance(value, kind.type):
                return {name: {key: tree(part) for key, part in kind.parts(value).items()}}
        raise ValueError(f"A {type(value).__name__} cannot be saved: {value!r:.60}.")

    return tree(value), arrays


def decode(tree: Any, array: Callable[[int], np.ndarray], builders: Builders) -> Any:
    known = {**builders, **{name: kind.build for name, kind in _BUILT_IN.items()}}

    def value(tree: Any) -> Any:
        if isinstance(tree, list):
            return list(map(value, tree))
        if not isinstance(tree, dict):
            return tree
        ((name, content),) = tree.items()
        if name == "array":
            return array(content)
        if name == "scalar":
            return array(content)[()]
        if name == "objects":
            return np.fromiter(map(value, content[1:]), object).reshape(content[0])
        return known[name](**{key: value(part) for key, part in content.items()})

    return value(tree)
