"""The marked GNBP, in which each column has a scale of its own."""
