"""Saving and loading models: what each kind of model stores, and the older formats."""
