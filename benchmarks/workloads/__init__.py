"""One module for each family of workloads."""
