"""A fitted posterior, and what is computed from it: scores, checks, forecasts and comparisons."""
