"""Annotated matrices: AnnData's .h5ad and Zarr stores, and Loom files.

The groups and datasets of h5py and Zarr have the type ``Any``, since both packages are optional.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from html import unescape
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.arguments import CountsLike, option
from jaxcount.counts.containers import (
    Layer,
    chosen_layer,
    layers_of,
    named_layers,
    none_if_no_columns,
)
from jaxcount.counts.table import Counts
from jaxcount.counts.validation import compressed, with_advice
from jaxcount.extras import require
from jaxcount.io.files import Source, parsed_as
from jaxcount.io.hdf5 import hdf5_file
from jaxcount.io.matrices import (
    checked_structure,
    chosen_features,
    labels_in_metadata,
    made_unique,
)
from jaxcount.io.read_options import LazyBatch, Options, Plan, ReadResult, rounded

# A dense layer is read in slabs of this many cells, so that it is never held whole.
_CELLS_PER_SLAB = 2**24


class _Contents(NamedTuple):
    """The table about the samples, and the layers, which stay on the disk where they can."""

    obs: pd.DataFrame
    layers: dict[str, Layer]


def _anndata_contents(source: Source, file: Any) -> _Contents:
    anndata = require("anndata", extra="formats")

    def lazy(path: str) -> CountsLike:
        """A dense matrix is a dataset, and a sparse one is a group of three."""
        item = file[path]
        return item if hasattr(item, "shape") else anndata.io.sparse_dataset(item)

    with parsed_as("an AnnData file"), warnings.catch_warnings(action="ignore"):
        # A file from before version 0.8 of anndata can only be read whole.
        if "encoding-type" not in file.attrs:
            if source.is_folder:
                adata = anndata.read_zarr(source.path)
            else:
                adata = anndata.read_h5ad(source.binary())
            return _Contents(adata.obs, layers_of(adata))

        layers = {}
        if "layers" in file:
            layers = {name: lazy(f"layers/{name}") for name in file["layers"]}
        raw = None
        if "raw/X" in file:
            raw = Layer(lazy("raw/X"), anndata.io.read_elem(file["raw/var"]))
        main = lazy("X") if "X" in file else None
        var = anndata.io.read_elem(file["var"])
        obs = anndata.io.read_elem(file["obs"])
        return _Contents(obs, named_layers(main, layers, var, raw))


@dataclass(frozen=True)
class _Transposed:
    """A dataset of features × samples, whose samples are read by slice."""

    dataset: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return self.dataset.shape[::-1]

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.dataset[:, rows].T


def _loom_attributes(group: Any, size: int, name_keys: tuple[str, ...]) -> pd.DataFrame:
    """The vectors about one axis, indexed by the first of ``name_keys`` that is among them."""
    columns = {}
    for key, dataset in group.items():
        if dataset.ndim != 1:
            continue
        if dataset.dtype.kind in "SO":
            # Loom writes what is not ASCII as XML entities.
            columns[key] = list(map(unescape, dataset.asstr("utf-8")[()]))
        else:
            columns[key] = dataset[()]
    frame = pd.DataFrame(columns, range(size))
    for key in name_keys:
        if key in frame:
            return frame.set_index(key)
    return frame


def _loom_contents(file: Any) -> _Contents:
    with parsed_as("a Loom file"):
        num_features, num_samples = file["matrix"].shape
        obs = _loom_attributes(file["col_attrs"], num_samples, ("CellID", "obs_names"))
        var = _loom_attributes(file["row_attrs"], num_features, ("Gene", "var_names", "Accession"))
        layers = {name: _Transposed(dataset) for name, dataset in file.get("layers", {}).items()}
        return _Contents(obs, named_layers(_Transposed(file["matrix"]), layers, var, raw=None))


@contextmanager
def _zarr_group(source: Source) -> Iterator[Any]:
    zarr = require("zarr", extra="formats")
    with parsed_as("a Zarr store"):
        group = zarr.open_group(source.path, mode="r")
    yield group


def _as_sparse(slab: np.ndarray) -> sparse.csr_array:
    # SciPy takes neither float16 nor another machine's byte order.
    dtype = np.dtype(np.float32) if slab.dtype == np.float16 else slab.dtype.newbyteorder("=")
    return compressed(slab.astype(dtype, copy=False))


def _read_rows(stored: CountsLike, rows: slice) -> sparse.csr_array:
    """Some rows of a stored matrix, whether it is sparse or dense."""
    is_sparse = hasattr(stored, "format")
    if is_sparse:
        return checked_structure(stored[rows])
    rows_per_slab = max(_CELLS_PER_SLAB // max(stored.shape[1], 1), 1)
    # A matrix with no rows still has one empty slab, which gives it its width.
    starts = range(rows.start, rows.stop, rows_per_slab) or [0]
    slabs = [
        _as_sparse(np.asarray(stored[start : min(start + rows_per_slab, rows.stop)]))
        for start in starts
    ]
    return slabs[0] if len(slabs) == 1 else sparse.vstack(slabs, "csr")


def _batches(contents: _Contents, options: Options, plan: Plan) -> Iterator[LazyBatch]:
    obs, layers = contents
    layer = chosen_layer(options.layer, list(layers))
    other_layers = [name for name in layers if name != layer]
    stored, var = layers[layer]
    if stored.shape != (len(obs), len(var)):
        raise ValueError(f"It names {len(obs):,} × {len(var):,}, but claims {stored.shape}.")

    # The features and the labels are settled once, for all batches.
    kept_features, notes_on_types = chosen_features(var, options)
    var = var.iloc[kept_features]
    column_names, notes_on_names = made_unique(var.index)
    column_data = none_if_no_columns(var.set_axis(column_names))
    labels, notes_on_labels = labels_in_metadata(obs, options, plan)
    notes = [f"layer {layer!r}", *notes_on_types, *notes_on_names, *notes_on_labels]

    # The rows of a CSC matrix cannot be read by themselves.
    if getattr(stored, "format", None) == "csc":
        with parsed_as("an annotated matrix"):
            stored = checked_structure(stored[:, :]).tocsr()

    def read(rows: slice) -> ReadResult:
        with parsed_as("an annotated matrix"):
            matrix = rounded(_read_rows(stored, rows), options.round_counts)
        if not isinstance(kept_features, slice):
            matrix = matrix[:, kept_features]
        row_data = obs.iloc[rows]
        try:
            counts = Counts(
                matrix,
                row_names=row_data.index,
                column_names=column_names,
                labels=None if labels is None else labels[rows],
                row_data=none_if_no_columns(row_data),
                column_data=column_data,
            )
        except ValueError as error:
            if not other_layers:
                raise
            advice = f"This is layer {layer!r}. Set {option('layer')} to try one of {other_layers}."
            raise with_advice(error, advice) from None
        return ReadResult(counts, notes)

    # A file with no rows still gives one empty batch.
    num_rows = len(obs)
    size = plan.size or max(num_rows, 1)
    starts = range(0, max(num_rows, 1), size)
    return (partial(read, slice(start, min(start + size, num_rows))) for start in starts)


def anndata_batches(source: Source, options: Options, plan: Plan) -> Iterator[LazyBatch]:
    open_store = _zarr_group if source.is_folder else hdf5_file
    with open_store(source) as file:
        yield from _batches(_anndata_contents(source, file), options, plan)


def loom_batches(source: Source, options: Options, plan: Plan) -> Iterator[LazyBatch]:
    with hdf5_file(source) as file:
        yield from _batches(_loom_contents(file), options, plan)
