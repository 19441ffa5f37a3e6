"""feedline against its peers, on the same files and cores. Run `python -m benchmarks --help`."""
