from tests.support.c_target import on_c  # noqa: F401
