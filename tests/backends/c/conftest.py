from tests.support.c_target import on_c, on_c_tiles  # noqa: F401
