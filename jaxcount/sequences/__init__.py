"""The infinite hidden Markov model, `HiddenMarkovModel`: its emissions, sampler and summary."""
