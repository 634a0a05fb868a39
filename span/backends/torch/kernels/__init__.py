"""The kernels, a family to a module. Importing the package fills the table."""

from span.backends.torch.kernels import (  # noqa: F401
    elementwise,
    indexing,
    normalization,
    pooling,
    products,
    recurrent,
    reductions,
    sequences,
    shapes,
)
