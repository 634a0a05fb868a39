"""Modules that only have inputs."""

import span


def taking(**inputs):
    """A module that returns its inputs. Each is a shape, or a tuple of a shape and a dtype."""
    params = [span.var(name, *(spec if isinstance(spec, tuple) else [spec])) for name, spec in inputs.items()]
    return span.Module(span.Function(params, span.Tuple(params)))
