"""Our lists against the tools' own, which are obtained here by other means than `span.partition` uses."""

import faulthandler
import functools
import itertools
import os
import re
import sys
from collections import Counter

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import InterpreterWithCustomOps

import span
from importers.common.flatbuffer import Bytes
from importers.tflite.model import Model
from span.errors import NotRunnableError
from span.partition import partition_for
from tests.support.shared_models import ENTRIES, model_path
from tests.support.tflite_building import serialized

pytestmark = pytest.mark.conformance

TFLITE = [file for file in ENTRIES if file.endswith(".tflite")] or ["tflite/*"]
ONNX = [file for file in ENTRIES if file.endswith(".onnx")]
# The three Ethos-Us are read by the same code, so two are asked only about integer models that they divide.
DIVIDED = [file for file in TFLITE if re.search("int16|svdf|wake_word|signal", file)]


@functools.cache
def imported(file):
    return span.load(model_path(file), unsupported="opaque")


def refused(file, accelerator):
    """By node, or None if the tool does not take the file."""
    try:
        return {entry.span.source_name: entry for entry in partition_for(imported(file), accelerator).rejected}
    except NotRunnableError:
        return None


def read(content):
    return Model(Bytes(memoryview(content), "the model"))


def forked(function, capfd):
    """Whether it returns, and what it prints. The tool may abort."""
    capfd.readouterr()
    if (child := os.fork()) == 0:
        try:
            faulthandler.disable()
            function()
            sys.stdout.flush()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0, "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("accelerator", "file"),
    [*itertools.product(["ethos-u55"], TFLITE), *itertools.product(["ethos-u65", "ethos-u85"], DIVIDED)],
)
def test_ethos_u(accelerator, file, tmp_path, capfd):
    vela = pytest.importorskip("ethosu.vela.vela")
    path = model_path(file)
    arguments = [str(path), "--accelerator-config", f"{accelerator}-256", "--output-dir", str(tmp_path)]
    _, printed = forked(lambda: vela.main(arguments), capfd)
    compiled, ours = tmp_path / f"{path.stem}_vela.tflite", refused(file, accelerator)
    assert compiled.exists() == (ours is not None)
    if ours is None:
        return
    assert {entry.op for entry in ours.values() if "without a warning" in entry.reason}.isdisjoint(
        re.findall(r"operator: ([^,]*), ofm", printed)
    )
    on_cpu = [
        op for graph in read(compiled.read_bytes()).subgraphs for op in graph.operators if op.op_type != "ethos-u"
    ]
    given = [op for graph in read(path.read_bytes()).subgraphs for op in graph.operators if op.name in ours]
    assert Counter(op.op_type for op in given) == Counter(op.op_type for op in on_cpu)
    names = {tensor.name for op in given for tensor in op.outputs}
    if "" not in names:
        assert names == {tensor.name for op in on_cpu for tensor in op.outputs}
        warned = set(re.findall(r"operator: [^,]*, ofm: '(.*)'", printed))
        every_name = {t.name for graph in read(path.read_bytes()).subgraphs for t in graph.tensors}
        assert warned & every_name <= names


@pytest.mark.parametrize("file", TFLITE)
def test_xnnpack(file):
    """LiteRT gives memory only to the tensors of the nodes that it runs itself, and to those at a delegate's edge."""
    genai = pytest.importorskip("ai_edge_litert.pywrap_genai_ops")
    path, ours = model_path(file), refused(file, "xnnpack")
    model = read(path.read_bytes())
    operators = model.subgraph(0).operators
    try:
        interpreter = InterpreterWithCustomOps([genai.GenAIOpsRegisterer], model_path=str(path))
        interpreter.allocate_tensors()
    except (RuntimeError, ValueError):
        assert ours is None
        return
    if not ours.keys() & {op.name for op in operators} and len(model.signatures) > 1:
        key = next(key for key, entry in model.signatures.items() if entry.subgraph is model.subgraph(0))
        ours = {e.span.source_name for e in partition_for(span.load(path, signature=key), "xnnpack").rejected}
    for tensor in interpreter.get_input_details():
        interpreter.set_tensor(tensor["index"], np.zeros(tensor["shape"], tensor["dtype"]))
    interpreter.invoke()
    delegates = [node for node in interpreter._get_ops_details() if node["op_name"] == "DELEGATE"]
    from_delegates = {index for node in delegates for index in node["outputs"]}

    def has_memory(tensor):
        try:
            return interpreter.tensor(tensor.index)() is not None
        except ValueError:
            return False

    telling = [op for op in operators if op.outputs and op.outputs[0].type_name != "resource"]
    theirs = {op.name for op in telling if any(has_memory(t) and t.index not in from_delegates for t in op.outputs)}
    assert {op.name for op in telling if op.name in ours} == theirs


def without(content, names):
    """The model less some operators, whose results become inputs."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    for buffer in model.buffers:
        if buffer.offset > 1:
            buffer.data, buffer.offset, buffer.size = np.frombuffer(content, np.uint8, buffer.size, buffer.offset), 0, 0
    graph, operators = model.subgraphs[0], read(content).subgraph(0).operators
    gone = [op for op in operators if op.name in names]
    graph.operators = [graph.operators[op.index] for op in operators if op.name not in names]
    graph.inputs = [*graph.inputs, *(tensor.index for op in gone for tensor in op.outputs)]
    return serialized(model)


@pytest.mark.parametrize("file", TFLITE)
def test_tflite_micro(file, capfd):
    """Without the refused operators the model runs, and with one of any kind put back it does not."""
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    content, ours = model_path(file).read_bytes(), refused(file, "tflite-micro")

    def runs(model):
        return forked(lambda: runtime.Interpreter.from_bytes(model, arena_size=2**28).invoke(), capfd)[0]

    assert ours is not None and runs(content) == (not ours)
    if ours and len(read(content).subgraphs) == 1:
        assert runs(without(content, ours))
        for name in {(entry.op, entry.reason): name for name, entry in ours.items()}.values():
            assert not runs(without(content, ours.keys() - {name}))


@pytest.mark.parametrize("file", [*ONNX, *TFLITE])
def test_openvino(file, monkeypatch):
    # Importing its converter would report usage.
    monkeypatch.setitem(sys.modules, "openvino.tools.ovc", None)
    core = pytest.importorskip("openvino").Core()
    ours = refused(file, "openvino")
    try:
        model = core.read_model(model_path(file))
    except RuntimeError as error:
        message = str(error)
    else:
        supported = core.query_model(model, "CPU")
        others = {op.friendly_name for op in model.get_ops()} - supported.keys()
        nodes = {expr.span.node.node for expr in imported(file).exprs() if isinstance(expr, span.Call)}
        assert bool(ours) == bool(others) and others & nodes <= ours.keys() <= nodes
        return
    summary = re.findall(r"(?:rule found for operations|is failed for): (.*)", message)
    if summary:
        named = {re.sub(r".*\.|-\d+$", "", op) for line in summary for op in line.split(", ")}
        assert {entry.op.rpartition("::")[2] for entry in ours.values()} == named
    elif ours is not None:
        # For TFLite the error names the first at most, but a partial conversion calls each by its position.
        assert re.findall(r"No translator found for (.*) node", message) in ([], [next(iter(ours.values())).op])
        frontend = sys.modules["openvino.frontend"].FrontEndManager().load_by_framework("tflite")
        partial = frontend.convert_partially(frontend.load(str(model_path(file))))
        positions = {op.friendly_name for op in partial.get_ops() if "FrameworkNode" in op.get_type_name()}
        assert {re.match(r"location: (\d+)", name)[1] for name in ours} == positions
