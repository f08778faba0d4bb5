"""Inference for the marked GNBP."""
