"""Tracing a function into a graph of ops, and running that graph on columns."""
