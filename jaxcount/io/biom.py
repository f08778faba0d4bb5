"""BIOM tables: version 1 in JSON, and version 2 in HDF5."""

import json
from collections.abc import Iterator
from dataclasses import replace

from jaxcount.counts.containers import taken_apart
from jaxcount.counts.table import Counts
from jaxcount.extras import require
from jaxcount.io.files import Source, parsed_as
from jaxcount.io.hdf5 import SIGNATURE, hdf5_file
from jaxcount.io.matrices import own_labels
from jaxcount.io.read_options import Options, Part, Plan, ReadResult, rounded


def biom_parts(source: Source, options: Options, plan: Plan) -> Iterator[Part]:
    biom = require("biom", extra="formats")
    if source.start.startswith(SIGNATURE):
        with hdf5_file(source) as file, parsed_as("BIOM"):
            named = len(file["observation/ids"]), len(file["sample/ids"])
            claimed = tuple(file.attrs["shape"].tolist())
            if claimed != named:
                raise ValueError(f"it names {named}, but claims {claimed}")
            table = biom.Table.from_hdf5(file)
    else:
        text = source.read_text(options.encoding)
        with parsed_as("BIOM"):
            content = json.loads(text)
            # The library would cut off the fractions in a table that claims to hold integers.
            shape = len(content["rows"]), len(content["columns"])
            table = biom.Table.from_json(
                content | {"matrix_element_type": "float", "shape": shape}
            )
    parts = taken_apart(table)
    counts = Counts(**parts._replace(matrix=rounded(parts.matrix, options.round_counts))._asdict())
    labels, notes = own_labels(counts.row_data, options, plan)
    counts = counts if labels is None else replace(counts, labels=labels)
    return ReadResult(counts, ["stored as features × samples", *notes]).parts(plan.size)
