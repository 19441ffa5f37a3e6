"""Indexing: with slices, and with arrays and masks."""
