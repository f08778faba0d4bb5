"""A command's input as an .h5ad file with the results in it, for ``--annotate``."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from scipy import sparse

from jaxcount.counts.table import WIDEST_LISTED, Counts
from jaxcount.extras import require
from jaxcount.io.files import STANDARD_INPUT
from jaxcount.io.read_options import Table


def _storable(about: pd.DataFrame | None, names: pd.Index | None, size: int) -> pd.DataFrame:
    """A table in a form that an .h5ad file can hold.

    HDF5 takes a slash for a folder, and holds no column of mixed types.
    """
    index = pd.Index(list(map(str, range(size) if names is None else names)), object)
    frame = pd.DataFrame(index=index) if about is None else about.set_axis(index)
    frame = frame.rename(columns=lambda header: str(header).replace("/", "_") or "unnamed")
    texts = frame.select_dtypes(["object", "datetime", "datetimetz", "timedelta"])
    return frame.assign(
        **{k: x.map(str, na_action="ignore").astype("category") for k, x in texts.items()}
    )


def _from_counts(anndata: Any, counts: Counts) -> Any:
    if counts.shape[1] > WIDEST_LISTED:
        raise ValueError(f"--annotate lists every column, and the limit is {WIDEST_LISTED:,}.")
    about = pd.DataFrame(index=range(len(counts))) if counts.row_data is None else counts.row_data
    if counts.labels is not None and "label" not in about:
        about = about.assign(label=counts.labels)
    obs = _storable(about, counts.row_names, len(counts))
    var = _storable(counts.column_data, counts.column_names, counts.shape[1])
    return anndata.AnnData(sparse.csr_matrix(counts.matrix), obs, var)


def check_copyable(target: Path | None, data: Path, table: Table) -> None:
    """Refuse, before the fit, an input of which `annotated_copy` could not keep everything."""
    if target is None:
        return
    if table.format == "h5ad" and (data == STANDARD_INPUT or not data.is_file()):
        raise ValueError("--annotate copies an AnnData whole, so give its file, and not a pipe.")
    if table.format not in ("h5ad", "zarr") and table.counts.shape[1] > WIDEST_LISTED:
        raise ValueError(f"--annotate lists every column, and the limit is {WIDEST_LISTED:,}.")


def annotated_copy(
    target: Path | None, data: Path, table: Table, add: Callable[[Any], None]
) -> dict[Path, Callable[[Path], object]]:
    """The ``files`` of a report. If the input is an AnnData, all that it holds is kept.

    Args:
        target: the file to write, or None.
        data: the command's input.
        table: what was read from it.
        add: the function that puts the results into the AnnData.
    """

    def write(path: Path) -> None:
        anndata, h5py = require("anndata", extra="formats"), require("h5py", extra="formats")
        read = {"h5ad": anndata.read_h5ad, "zarr": anndata.read_zarr}.get(str(table.format))
        is_plain = data.is_dir() or (data.is_file() and h5py.is_hdf5(data))
        with warnings.catch_warnings(action="ignore"):  # of repeated names, which the notes mention
            adata = read(data) if read and is_plain else _from_counts(anndata, table.counts)
        add(adata)
        adata.write_h5ad(path)

    return {} if target is None else {target: write}
