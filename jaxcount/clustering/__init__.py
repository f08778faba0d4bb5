"""Clustering count rows: the document models, their samplers, and held-out evidence."""
