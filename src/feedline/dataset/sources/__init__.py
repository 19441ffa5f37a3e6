"""The functions that start a pipeline."""
