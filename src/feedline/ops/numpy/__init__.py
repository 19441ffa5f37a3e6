"""NumPy's functions, a file to each of its families. Importing one registers the functions that it traces."""

from feedline.ops.numpy import (  # noqa: F401
    arranging,
    creation,
    fft,
    joining,
    linalg,
    logic,
    making,
    mathematical,
    padding,
    reshaping,
    sorting,
    statistics,
    table,
    ufuncs,
)
from feedline.ops.numpy.indexing import advanced, assignment, basic  # noqa: F401
