"""How each peer reads and shuffles records, which is the same in every workload.

No system caches records in memory. Where the peers' work differs from feedline's it is lighter: they
shuffle within a window rather than the whole dataset, and only tf.data verifies checksums.
"""

WINDOW = 10_000
