"""Bringing counts in from files, and passing results out."""
