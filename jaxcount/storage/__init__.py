"""Files that hold results: their container, and checkpoints."""
