"""Which features differ: the design, the depths, a regression for each feature, and tests."""
