"""Where files lie, and how their bytes are fetched."""
