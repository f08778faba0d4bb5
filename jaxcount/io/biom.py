"""BIOM tables: version 1 in JSON, and version 2 in HDF5."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from jaxcount.extras import require
from jaxcount.io.files import opened, parsed_as, text_of
from jaxcount.io.hdf5 import SIGNATURE, hdf5_file
from jaxcount.io.matrices import by_feature
from jaxcount.io.options import Options, Table


def _about(records: Any) -> pd.DataFrame | None:
    """A lineage becomes one text, as in a classic table."""

    def plain(value: Any) -> Any:
        return "; ".join(map(str, value)) if isinstance(value, list) else value

    if records is None:
        return None
    return pd.DataFrame(
        [{name: plain(x) for name, x in (record or {}).items()} for record in records]
    )


def read_biom(path: Path, options: Options) -> Table:
    biom = require("biom", extra="formats")
    with opened(path) as file:
        is_hdf5 = file.read(len(SIGNATURE)) == SIGNATURE
    if is_hdf5:
        with hdf5_file(path) as file, parsed_as("BIOM"):
            named = len(file["observation/ids"]), len(file["sample/ids"])
            if (claimed := tuple(file.attrs["shape"].tolist())) != named:
                raise ValueError(f"it names {named}, but claims {claimed}")
            table = biom.Table.from_hdf5(file)
    else:
        with text_of(path, options.encoding) as text, parsed_as("BIOM"):
            content = json.loads(text)
            # The library would cut off the fractions in a table that claims to hold integers.
            shape = len(content["rows"]), len(content["columns"])
            table = biom.Table.from_json(content | {"matrix_element_type": "float", "shape": shape})
    features, about = table.ids("observation"), _about(table.metadata(axis="observation"))
    counts, notes, _ = by_feature(table.matrix_data, table.ids().tolist(), features.tolist(), about)
    if (about := _about(table.metadata())) is not None:
        counts = replace(counts, row_data=about.set_axis(counts.row_names))
    return Table(counts, notes)
