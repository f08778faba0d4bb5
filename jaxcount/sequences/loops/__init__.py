"""The compiled loops of the hidden Markov model: its paths and its transitions."""
