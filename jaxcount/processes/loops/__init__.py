"""Each process's formulas for compiled loops. Importing them imports Numba."""
