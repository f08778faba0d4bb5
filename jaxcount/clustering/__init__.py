"""The clustering of count rows, `Clustering`: its samplers, summaries and held-out evidence."""
