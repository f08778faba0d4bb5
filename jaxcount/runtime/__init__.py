"""Compiling code, and deciding where it runs: Numba, the bridge from JAX, devices and threads."""
