"""Formats that are plain arrays of numbers: NumPy's files, records of a fixed size, and tokens."""
