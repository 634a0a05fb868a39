import os
from pathlib import Path

import pytest

# Set before any framework loads: no telemetry, quiet logs, one thread a worker, and quick C builds.
for name, value in {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "OMP_NUM_THREADS": "1",
    "CFLAGS": "-O0",
    "MODELSPAN_CACHE": str(Path(__file__).parents[1] / "build" / "cache"),
}.items():
    os.environ.setdefault(name, value)

pytest.register_assert_rewrite("tests.support")

from tests.support.targets import backend, importer_backend, pytest_generate_tests  # noqa: E402, F401
