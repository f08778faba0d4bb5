"""The hidden Markov model: its emissions, its sampler, and what follows from its draws."""
