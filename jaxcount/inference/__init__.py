"""Inference on the parameters of a matrix's prior: samplers, the mode, and their results."""
