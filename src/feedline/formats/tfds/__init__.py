"""The folders that TensorFlow Datasets prepares: `info` reads their splits, and `features` their features."""
