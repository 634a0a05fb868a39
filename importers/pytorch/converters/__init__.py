"""The ATen converters, by family. Importing this package fills the table."""

from importers.pytorch.converters import (  # noqa: F401
    activations,
    arithmetic,
    assertions,
    attention,
    convolution,
    creation,
    indexing,
    joining,
    logic,
    matrices,
    normalization,
    pooling,
    random,
    recurrent,
    reductions,
    resampling,
    scattering,
    sorting,
    views,
)
