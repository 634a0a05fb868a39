"""Exported C on a Cortex-M4 in QEMU, beside TFLite Micro's arena and the size of each model's file.

Needs the folder of public models (MODELSPAN_MODELS), arm-none-eabi-gcc and qemu-system-arm.
"""

import sys
import tempfile
from pathlib import Path

import span
from tests.support.cortex_m import run_on_cortex_m
from tests.support.micro_models import MODELS, Micro, load_for_micro, micro_path, varied_calls
from tests.support.shared_models import ENTRIES

COLUMNS = ("File", "Weights", "Flash", "Micro's arena", "Arena", "State", "RAM", "Instructions")


def report(name):
    mod = load_for_micro(name)
    with tempfile.TemporaryDirectory() as folder:
        footprint, run = span.to_c(mod, folder), run_on_cortex_m(mod, Path(folder), varied_calls(mod, 5))
    flash = micro_path(name).stat().st_size, footprint.weights, run.flash
    ram = Micro(name).arena_bytes(), footprint.arena, footprint.state, run.ram
    print(f"| `{name}` | {' | '.join(f'{figure:,}' for figure in (*flash, *ram, run.instructions))} |", flush=True)


if __name__ == "__main__":
    if not ENTRIES:
        sys.exit("set MODELSPAN_MODELS to the folder of public models")
    print(f"| Model | {' | '.join(COLUMNS)} |\n|---|{'---|' * len(COLUMNS)}")
    for model in MODELS:
        report(model)
