"""Readers of count files."""
