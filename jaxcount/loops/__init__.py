"""Ordinary loops, compiled by Numba, for work that goes token by token or rejects and redraws.

A loop raises nothing, and as a rule allocates nothing. Its caller checks the input and passes in
the arrays that it fills. Arrays of indices are unsigned, which saves the test for a negative index.
"""
