"""Public int8 models for microcontrollers, and TFLite Micro's own runs of them."""

import os
import re
import tempfile

import numpy as np
import pytest

import span
from tests.support.shared_models import FOLDER

MODELS = ("kws_dscnn_int8", "resnet8_int8", "micro_speech_lstm_int8", "keyword_svdf", "micro_wake_word_stream")


def micro_path(name):
    path = FOLDER / "tflite" / f"{name}.tflite"
    if not path.exists():
        pytest.skip(f"needs {path.name} from the folder of public models (set MODELSPAN_MODELS)")
    return path


def load_for_micro(name):
    """With a batch of one."""
    inputs = span.load(micro_path(name)).inputs
    shapes = {key: [size if isinstance(size, int) else 1 for size in type_.shape] for key, type_ in inputs.items()}
    return span.load(micro_path(name), shape=shapes, kernels="micro")


def varied_calls(mod, count):
    """Noise of many strengths around many levels, since full-scale noise alone saturates these networks."""
    generator = np.random.default_rng(0)

    def noise(type_):
        limits = np.iinfo(type_.dtype)
        level, spread = generator.uniform(limits.min, limits.max), limits.max * 2 ** generator.uniform(-5, 1)
        return np.clip(generator.normal(level, spread, type_.shape), limits.min, limits.max).astype(type_.dtype)

    return [[noise(type_) for type_ in mod.inputs.values()] for _ in range(count)]


class Micro:
    def __init__(self, name, keep_tensors=False):
        runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
        options = {"intrepreter_config": runtime.InterpreterConfig.kPreserveAllTensors} if keep_tensors else {}
        self._interpreter = runtime.Interpreter.from_file(str(micro_path(name)), **options)

    def __call__(self, inputs):
        for index, value in enumerate(inputs):
            self._interpreter.set_input(value, index)
        self._interpreter.invoke()
        return [self._interpreter.get_output(0)]

    def tensor(self, index):
        return np.array(self._interpreter.GetTensor(index, 0)["tensor_data"])

    def arena_bytes(self):
        """It holds the state, the inputs and the outputs too. Micro tells it only by printing it."""
        stderr = os.dup(2)
        with tempfile.TemporaryFile() as printed:
            os.dup2(printed.fileno(), 2)
            try:
                self._interpreter.print_allocations()
            finally:
                os.dup2(stderr, 2)
                os.close(stderr)
            printed.seek(0)
            return int(re.search(rb"Arena allocation total (\d+)", printed.read())[1])
