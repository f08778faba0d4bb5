"""A command's input as an .h5ad file with the results in it, for ``--annotate``."""

import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from shutil import copyfileobj
from types import ModuleType
from typing import TYPE_CHECKING

import pandas as pd
from scipy import sparse

from jaxcount.counts.table import WIDEST_LISTED, Counts
from jaxcount.extras import require
from jaxcount.io.files import STANDARD_INPUT, opened
from jaxcount.io.formats import format_of
from jaxcount.io.read_options import Options, ReadResult

if TYPE_CHECKING:
    from anndata import AnnData

_RESERVED = ("", ".", "_index")


def _storable_headers(headers: Iterable[object]) -> list[str]:
    """Distinct names for HDF5, which takes a slash for a folder. A valid header stays as it is."""
    texts = list(map(str, headers))
    names: list[str] = []
    for text in texts:
        name = start = "unnamed" if text in _RESERVED else text.replace("/", "_")
        number = 0
        while name in names or (name != text and name in texts):
            number += 1
            name = f"{start}-{number}"
        names.append(name)
    return names


def _storable(about: pd.DataFrame | None, names: pd.Index | None, size: int) -> pd.DataFrame:
    """A table in a form that an .h5ad file can hold, which has no column of mixed types."""
    index = pd.Index(list(map(str, range(size) if names is None else names)), object)
    frame = pd.DataFrame(index=index) if about is None else about.set_axis(index)
    frame = frame.set_axis(_storable_headers(frame.columns), axis=1)
    for name, column in list(frame.items()):
        if not pd.api.types.is_numeric_dtype(column):
            frame[name] = _as_categories(column)
    return frame


def _as_categories(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = column.cat.categories
        if pd.api.types.is_numeric_dtype(categories) or categories.inferred_type == "string":
            return column
    return column.astype(object).map(str, na_action="ignore").astype("category")


def _from_counts(anndata: ModuleType, counts: Counts) -> "AnnData":
    about = pd.DataFrame(index=range(len(counts))) if counts.row_data is None else counts.row_data
    if counts.labels is not None:
        labels = pd.Series(counts.labels, about.index, name="label")
        # The metadata may have a column of that name which holds something else.
        if "label" not in about or not labels.astype(str).equals(about["label"].astype(str)):
            about = pd.concat([about, labels], axis=1)
    obs = _storable(about, counts.row_names, len(counts))
    var = _storable(counts.column_data, counts.column_names, counts.shape[1])
    return anndata.AnnData(sparse.csr_matrix(counts.matrix), obs, var)


def _copy_h5ad(anndata: ModuleType, data: Path, path: Path) -> None:
    """Copy the bytes, which keeps the compression and whatever anndata does not know of."""
    with opened(data) as source, open(path, "wb") as copy:
        format_of(source, Options())  # which opens the one file of an archive
        copyfileobj(source.binary(), copy)

    # The layouts from before anndata 0.8 cannot be added to, so they are converted.
    with require("h5py", extra="formats").File(path, "r") as file:
        if "encoding-type" in file.attrs:
            return
        is_compressed = file.visititems(lambda _, item: getattr(item, "compression", None))
    compression = "gzip" if is_compressed else None
    anndata.read_h5ad(path).write_h5ad(
        path, compression=compression, convert_strings_to_categoricals=False
    )


def _add_to_file(anndata: ModuleType, path: Path, add: Callable[["AnnData"], None]) -> None:
    """Write only the results, so that no matrix of the file is read or changed."""
    with require("h5py", extra="formats").File(path, "r+") as file:
        obs = file["obs"]
        row_names = anndata.io.read_elem(obs).index
        # The results go into an AnnData of no counts, and are copied from there.
        results = anndata.AnnData(
            obs=pd.DataFrame(index=row_names), var=anndata.io.read_elem(file["var"])
        )
        add(results)

        compressions = (getattr(file.get(name), "compression", None) for name in ("X", "X/data"))
        storage = {"compression": "gzip"} if any(compressions) else {}
        for name, column in results.obs.items():
            anndata.io.write_elem(obs, name, column.values, dataset_kwargs=storage)
        obs.attrs["column-order"] = list(dict.fromkeys([*obs.attrs["column-order"], *results.obs]))
        for slot in "obsm", "varm":
            if slot not in file:
                anndata.io.write_elem(file, slot, {})
            # Cross-validation gives no matrices, and earlier ones would not match its answers.
            for name in set(results.obs) & set(file[slot]):
                del file[slot][name]
            for name, matrix in getattr(results, slot).items():
                anndata.io.write_elem(file[slot], name, matrix, dataset_kwargs=storage)


def check_copyable(target: Path | None, data: Path, table: ReadResult) -> None:
    """Refuse, before the fit, an input of which `annotated_copy` could not keep everything."""
    if target is None:
        return
    if table.format == "h5ad" and (data == STANDARD_INPUT or not data.is_file()):
        raise ValueError("--annotate copies an AnnData whole, so give its file, and not a pipe.")
    if table.format not in ("h5ad", "zarr") and table.counts.shape[1] > WIDEST_LISTED:
        raise ValueError(f"--annotate lists every column, and the limit is {WIDEST_LISTED:,}.")


def annotated_copy(
    target: Path | None, data: Path, table: ReadResult, add: Callable[["AnnData"], None]
) -> dict[Path, Callable[[Path], object]]:
    """The ``files`` of a report. If the input is an AnnData, all that it holds is kept.

    Args:
        target: the file to write, or None.
        data: the command's input.
        table: what was read from it.
        add: the function that puts the results into an AnnData with the input's rows and columns.
    """
    check_copyable(target, data, table)

    def write(path: Path) -> None:
        anndata = require("anndata", extra="formats")
        with warnings.catch_warnings(action="ignore"):  # of repeated names, which the notes mention
            if table.format == "h5ad":
                _copy_h5ad(anndata, data, path)
            elif table.format == "zarr":
                anndata.read_zarr(data).write_h5ad(
                    path, compression="gzip", convert_strings_to_categoricals=False
                )
            else:
                _from_counts(anndata, table.counts).write_h5ad(path)
            _add_to_file(anndata, path, add)

    return {} if target is None else {target: write}
