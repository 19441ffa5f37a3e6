"""NumPy's functions, a file to each of its families. Importing one registers the functions that it traces."""

from feedline.ops.numpy import (  # noqa: F401
    arranging,
    creation,
    fft,
    joining,
    linalg,
    logic,
    mathematical,
    padding,
    reshaping,
    sorting,
    statistics,
    ufuncs,
)
from feedline.ops.numpy.indexing import advanced, assignment, basic  # noqa: F401
