"""Tables: each format makes a `Grid` of cells, a `Schema` gives its columns their roles, and
`convert` turns the two into `Counts`."""
