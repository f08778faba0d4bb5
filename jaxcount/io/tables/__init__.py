"""Tables, which are read in three stages.

1. `delimited`, `workbooks` or `typed` makes a `Grid` of cells. The first two ask `layout` where the
   header and the rows lie.
2. `roles` gives each column its role, as a `Schema`. It tries `tools`, `texts`, `long` and `wide`.
3. `convert` turns the grid and the schema into `Counts`.
"""
