"""The compiled loops of the collapsed topic sampler, and of the averages over its draws."""
