"""How much a table has not seen: forecasts of new features, coverage and richness."""
