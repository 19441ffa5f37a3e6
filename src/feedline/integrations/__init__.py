"""Hand-over to PyTorch, JAX, Ray and the trainers, each imported on use."""
