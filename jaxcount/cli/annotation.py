"""Writing the input again as an .h5ad file with the results in it, for ``--annotate``."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from scipy import sparse

from jaxcount.cli.runtime import say
from jaxcount.counts.table import WIDEST_LISTED, Counts
from jaxcount.extras import require
from jaxcount.io.options import Table
from jaxcount.storage.archive import replacing_path


def _storable(about: pd.DataFrame | None, names: pd.Index | None, size: int) -> pd.DataFrame:
    """HDF5 takes a slash for a folder, and holds no column of mixed types."""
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


@contextmanager
def annotating(path: Path, data: Path, table: Table) -> Iterator[Any]:
    """An AnnData to add to, which is then written. If DATA is one, all that it holds is kept."""
    anndata = require("anndata", extra="formats")
    readers = {"read as h5ad": anndata.read_h5ad, "read as zarr": anndata.read_zarr}
    is_stored = table.notes[0] in readers and (data.is_dir() or _is_plain_file(data))
    with warnings.catch_warnings(action="ignore"):  # of names that repeat, which was already said
        adata = readers[table.notes[0]](data) if is_stored else _from_counts(anndata, table.counts)
    yield adata
    with replacing_path(path) as partial:
        adata.write_h5ad(partial)
    say(f"Wrote {path}.")


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and require("h5py", extra="formats").is_hdf5(path)
