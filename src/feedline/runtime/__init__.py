"""Running a pipeline: threads, order, memory, state and statistics."""
