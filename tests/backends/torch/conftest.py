from tests.support.torch_target import on_torch  # noqa: F401
