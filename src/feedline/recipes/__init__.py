"""Ready pipelines, written on the public API alone."""
