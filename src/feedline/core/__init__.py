"""What every layer shares: shapes, columns, errors and compiled kernels."""
