"""Which kind of table a grid holds, and so which roles its columns have."""

from dataclasses import replace

from jaxcount.arguments import listed
from jaxcount.io.read_options import Options
from jaxcount.io.tables.cells import LABEL_HEADER
from jaxcount.io.tables.grid import Grid
from jaxcount.io.tables.long import schema_of_long
from jaxcount.io.tables.schema import Schema
from jaxcount.io.tables.texts import schema_of_texts
from jaxcount.io.tables.tools import schema_of_tool
from jaxcount.io.tables.wide import schema_of_counts


def _options_following(earlier: Schema, grid: Grid, options: Options) -> Options:
    """The options for a second table, which may lack the first one's labels or header.

    The first table's columns keep their roles where this one has them, and only there.
    """
    # Columns without a header are known only by their positions, so the widths must agree.
    present: set[str] = set()
    if earlier.has_header or len(earlier.headers) == grid.width:
        present = set(filter(None, grid.headers))

    def shared_headers(columns: list[int]) -> list[str]:
        return [earlier.headers[column] for column in columns if earlier.headers[column] in present]

    def shared_header(column: int) -> str | None:
        return earlier.headers[column] if earlier.headers[column] in present else None

    # An empty header among the metadata says that all other numbers are counts, and still holds.
    metadata = shared_headers(earlier.metadata)
    if "" in listed(options.metadata_column):
        metadata.append("")
    following = replace(options, metadata_column=metadata or None)

    if earlier.label is not None:
        following = replace(following, label_column=shared_header(earlier.label))
    elif options.label_column and options.label_column not in grid.headers:
        following = replace(following, label_column=None)

    if len(earlier.names) == 1:
        following = replace(following, name_column=shared_header(earlier.names[0]))
    elif earlier.shape == "wide" and not earlier.names and grid.kinds[0] == "number":
        # A first column that was counted before is counted again, even if it never repeats.
        counted = shared_headers(earlier.unassigned(earlier.headers))
        if grid.headers[0] in counted:
            following = replace(following, name_column="")

    if earlier.texts:
        texts = shared_headers(earlier.texts)
        has_all_texts = len(texts) == len(earlier.texts)
        following = replace(following, text_column=texts if has_all_texts else None)
        # If the labels are gone, no other column may pass for them.
        has_same_labels = earlier.label is not None and following.label_column
        has_labels = has_same_labels or any(map(LABEL_HEADER.fullmatch, grid.headers))
        if has_all_texts and not has_labels:
            following = replace(following, label_column="")
    return following


def infer_schema(grid: Grid, options: Options, earlier: Schema | None) -> Schema:
    """Give each column of a table its role.

    ``earlier`` is the schema of another file that was read with the same options.
    """
    if not grid.headers:
        raise ValueError("It has no columns.")
    if not len(grid):
        raise ValueError("The table has a header but no rows.")
    if earlier is not None:
        if grid.has_header and earlier.headers == grid.headers:
            return earlier
        options = _options_following(earlier, grid, options)

    schema = schema_of_tool(grid, options) or schema_of_texts(grid, options)
    if schema is not None:
        return schema
    # Only a text can explain a row with too many cells.
    if grid.overflow:
        raise ValueError(grid.overflow)
    return schema_of_long(grid, options) or schema_of_counts(grid, options)
