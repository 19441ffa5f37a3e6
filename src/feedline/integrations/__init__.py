"""Hand-over to PyTorch, JAX and Ray, each imported on use."""
