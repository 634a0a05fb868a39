"""The NumPy target beside onnxruntime on the same ONNX file: `python -m benchmarks.numpy_target`.

Each figure is the median of five fresh processes: one call, after three to warm up, with default threads.
"""

from benchmarks import models
from benchmarks.fresh import measure, row

INPUTS = """
import span
from span.data.generation import complete_inputs
mod = span.load({path!r})
inputs = complete_inputs(mod)
"""
NUMPY = "function = span.create_executor('graph', mod).evaluate(); call = lambda: function(**inputs)"
ONNXRUNTIME = (
    "import onnxruntime; session = onnxruntime.InferenceSession({path!r}); call = lambda: session.run(None, inputs)"
)

if __name__ == "__main__":
    print("| Work | Modelspan | Peer | Ratio |\n|---|---|---|---|")
    for work, name in [("ResNet-50", "resnet50"), ("MiniLM, 128 tokens", "minilm")]:
        path = str(models.torch_onnx(name))
        setups = [f"{INPUTS}{runner}\ncall(); call(); call()".format(path=path) for runner in (NUMPY, ONNXRUNTIME)]
        mine, theirs = measure(*((setup, "call()") for setup in setups))
        row(f"Run {work} on the NumPy target", mine.seconds * 1e3, theirs.seconds * 1e3, "onnxruntime", "ms")
