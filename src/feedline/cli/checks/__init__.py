"""What `feedline check` looks for in a pipeline's data. Each check yields messages, as errors word them."""
