"""BIOM tables: version 1 in JSON, and version 2 in HDF5."""

import json
from collections.abc import Iterator

from jaxcount.arguments import CountsLike
from jaxcount.counts.containers import taken_apart
from jaxcount.counts.table import Counts
from jaxcount.extras import require
from jaxcount.io.files import Source, parsed_as
from jaxcount.io.hdf5 import SIGNATURE, hdf5_file
from jaxcount.io.matrices import labels_in_metadata
from jaxcount.io.read_options import LazyBatch, Options, Plan, ReadResult, rounded


def _table_from_hdf5(source: Source) -> CountsLike:
    biom = require("biom", extra="formats")
    with hdf5_file(source) as file, parsed_as("BIOM"):
        named_shape = (len(file["observation/ids"]), len(file["sample/ids"]))
        claimed_shape = tuple(file.attrs["shape"].tolist())
        if claimed_shape != named_shape:
            raise ValueError(f"it names {named_shape}, but claims {claimed_shape}")
        return biom.Table.from_hdf5(file)


def _table_from_json(source: Source, encoding: str) -> CountsLike:
    biom = require("biom", extra="formats")
    text = source.read_text(encoding)
    with parsed_as("BIOM"):
        content = json.loads(text)
        # The library believes what a table claims. It would take memory for any shape, and would
        # cut off the fractions in a table that claims to hold integers.
        content["shape"] = (len(content["rows"]), len(content["columns"]))
        content["matrix_element_type"] = "float"
        return biom.Table.from_json(content)


def biom_batches(source: Source, options: Options, plan: Plan) -> Iterator[LazyBatch]:
    if source.start.startswith(SIGNATURE):
        table = _table_from_hdf5(source)
    else:
        table = _table_from_json(source, options.encoding)
    parts = taken_apart(table)
    labels, notes = labels_in_metadata(parts.row_data, options, plan)
    counts = Counts(
        rounded(parts.matrix, options.round_counts),
        row_names=parts.row_names,
        column_names=parts.column_names,
        labels=labels,
        row_data=parts.row_data,
        column_data=parts.column_data,
    )
    return ReadResult(counts, ["stored as features × samples", *notes]).in_batches(plan.size)
