"""Markov chain Monte Carlo, whatever the model: the chain runner, schedules and diagnostics."""
