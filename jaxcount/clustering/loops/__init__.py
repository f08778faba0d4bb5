"""The compiled loops of the clustering: document models, sweeps and split-merge moves."""
