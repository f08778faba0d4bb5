"""The compiled loops that score rows and sum the refinement's terms."""
