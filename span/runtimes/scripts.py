"""Python source that runs a file on a runtime without Modelspan, for a bug report.

Each piece defines `start(path)`, which returns a function from a dict of inputs to a dict of outputs. It reads the
user's options from `OPTIONS`, in which they are plain text.
"""

import sys
from collections.abc import Mapping
from typing import Any

from span.runtimes.own import Command
from span.runtimes.table import RUNTIMES, On

_ONNXRUNTIME = """
def start(path):
    import onnxruntime as ort

    options, levels = ort.SessionOptions(), ort.GraphOptimizationLevel
    level = OPTIONS.pop("optimization", "all").upper()
    options.graph_optimization_level = getattr(levels, "ORT_DISABLE_ALL" if level == "NONE" else f"ORT_ENABLE_{level}")
    options.intra_op_num_threads = int(OPTIONS.pop("threads", 0))
    disabled = OPTIONS.pop("disable", "").replace(",", " ").split()
    for key in [key for key in OPTIONS if "." in key]:
        options.add_session_config_entry(key, OPTIONS.pop(key))
    wanted = OPTIONS.pop("provider", "cpu").lower()
    provider = next(name for name in ort.get_available_providers() if name.lower().startswith(wanted))
    session = ort.InferenceSession(path, options, [(provider, OPTIONS)], disabled_optimizers=disabled)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs)))
"""

_OPENVINO = """
def start(path):
    # Importing either of these would report usage, and OpenVINO runs models without them.
    sys.modules.update(dict.fromkeys(["openvino_telemetry", "openvino.tools.ovc"]))
    import openvino

    device = OPTIONS.pop("device", "CPU").upper()
    config = {"INFERENCE_NUM_THREADS" if key == "threads" else key.upper(): text for key, text in OPTIONS.items()}
    model = openvino.Core().compile_model(path, device, config)
    return lambda inputs: {name: value for port, value in model(inputs).items() for name in port.names}
"""

_LITERT = """
def start(path):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType, load_delegate

    delegate, threads = OPTIONS.pop("delegate", "xnnpack"), int(OPTIONS.pop("threads", 1))
    resolver = "AUTO" if delegate.lower() == "xnnpack" else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
    resolver = "BUILTIN_REF" if OPTIONS.pop("kernels", "") == "reference" else resolver
    interpreter = Interpreter(
        path,
        num_threads=threads,
        experimental_op_resolver_type=OpResolverType[resolver],
        experimental_delegates=[] if delegate.lower() in ("xnnpack", "none") else [load_delegate(delegate, OPTIONS)],
    )

    def run(inputs):
        ports = list(zip(interpreter.get_input_details(), inputs.values()))
        for port, value in ports:
            if tuple(port["shape"]) != value.shape:
                interpreter.resize_tensor_input(port["index"], value.shape)
        if inputs is CALLS[0]:  # Allocating again would reset the model's state.
            interpreter.allocate_tensors()
        for port, value in ports:
            interpreter.set_tensor(port["index"], value)
        interpreter.invoke()
        return {port["name"]: interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()}

    return run
"""

_MICRO = """
def start(path):
    from tflite_micro.python.tflite_micro import runtime

    interpreter = runtime.Interpreter.from_file(path, arena_size=int(OPTIONS.get("arena", 1 << 26)))

    def run(inputs):
        for position, value in enumerate(inputs.values()):
            interpreter.set_input(value, position)
        interpreter.invoke()
        return {name: interpreter.get_output(position) for position, name in enumerate(EXPECTED[0])}

    return run
"""

_COMMAND = """
def start(path):
    import subprocess
    import tempfile

    def run(inputs):
        with tempfile.TemporaryDirectory() as folder:
            files = {"model": path, "inputs": f"{folder}/inputs.npz", "outputs": f"{folder}/outputs.npz"}
            np.savez(files["inputs"], **inputs)
            words = COMMAND
            for key, file in files.items():
                words = [word.replace("{" + key + "}", file) for word in words]
            subprocess.run(words, check=True)
            return dict(np.load(files["outputs"]))

    return run
"""

_FUNCTION = """
def start(path):
    import pkgutil

    name = sys.argv[1] if sys.argv[1:] else FUNCTION
    if name is None:
        print("Name a function(path, inputs) that runs the model: python reproduce.py MODULE:FUNCTION")
        sys.exit(2)
    sys.path.append("")
    function = pkgutil.resolve_name(name)
    return lambda inputs: function(path, inputs, **OPTIONS)
"""

_BY_RUNTIME = {"onnxruntime": _ONNXRUNTIME, "openvino": _OPENVINO, "litert": _LITERT, "tflite-micro": _MICRO}
# These tell Modelspan how to wait for a runtime and how to judge it.
_OUR_OPTIONS = ("timeout", "arithmetic")


def starting_source(on: On, options: Mapping[str, Any]) -> str:
    """The constants, and then `start`."""
    options = {key: value for key, value in options.items() if key not in _OUR_OPTIONS}
    if isinstance(on, Command):
        return f"COMMAND = {on.words!r}\n\n{_COMMAND}"
    name, _, word = on.partition(":") if isinstance(on, str) else ("", "", "")
    if name not in _BY_RUNTIME:
        plain = {key: x if isinstance(x, str | int | float | None) else str(x) for key, x in options.items()}
        return f"FUNCTION = {_import_name(on)!r}\nOPTIONS = {plain!r}\n\n{_FUNCTION}"
    implied = {variant: word} if word and (variant := RUNTIMES[name].variant) else {}
    texts = {key: _text(value) for key, value in {**implied, **options}.items()}
    return f"OPTIONS = {texts!r}\n\n{_BY_RUNTIME[name]}"


def _import_name(function: object) -> str | None:
    """None for a function that another process could not import, such as a closure."""
    module, name = getattr(function, "__module__", "__main__"), getattr(function, "__qualname__", "")
    is_global = module != "__main__" and getattr(sys.modules.get(module), name, None) is function
    return f"{module}:{name}" if is_global else None


def _text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(int(value) if isinstance(value, bool) else value)
