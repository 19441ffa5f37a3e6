"""The tuned tf.data version of each file in examples/pipelines, from which each takes its constants."""
