"""Polygraphy's `debug reduce`, in its default mode, with the best check that a user could write for it."""

import contextlib
import io
from pathlib import Path
from unittest import mock

from benchmarks.runtime_faults.files import opened

# The tolerance of Modelspan's own check on outputs.
_SHARE = 1e-3


def reduced_by_polygraphy(path, inputs, values, runtime, folder):
    """The path of its result, if it gives one. A part's inputs have the `values` that they have in the whole model.

    The check is called in this process, which saves time and changes nothing else.
    """
    from polygraphy.json import save_json
    from polygraphy.tools._main import main
    from polygraphy.tools.debug.subtool.iterative_debug_args import CheckCmdArgs

    def passes(self, candidate):
        try:
            return not runtime.shows(candidate, values, _SHARE)
        except Exception as error:  # onnxruntime's errors share no base class
            print(f"a candidate does not run, so it counts as passing: {error}")
            return True

    shapes = [f"{name}:{list(value.shape)}".replace(" ", "") for name, value in inputs.items()]
    arguments = ["debug", "reduce", str(Path(path).absolute()), "-o", "reduced.onnx", "--model-input-shapes", *shapes]
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        save_json([inputs], "inputs.json")
        with mock.patch.object(CheckCmdArgs, "run_check", passes):
            main([*arguments, "--load-inputs", "inputs.json", "--silent", "--check", "unused"])
    result = Path(folder, "reduced.onnx")
    return result if result.exists() and opened(result).nodes else None
