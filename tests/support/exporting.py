"""Checks an ONNX export against the NumPy target."""

import onnx

import span
from importers import from_onnx
from span.backends.onnx_export.interface import with_flat_interface
from span.backends.onnx_export.model import ExportedModel
from span.backends.onnxruntime.session import open_session
from span.backends.onnxruntime.target import export_function, feeds_for
from tests.support.matching import OPERATOR, assert_matches


def module_of(build, inputs, symbolic=False):
    """`build` gets a variable for each input. With `symbolic`, each size above 1 of a float input is a symbol."""
    params = []
    for index, value in enumerate(inputs):
        dynamic = symbolic and value.dtype.kind in "fc"
        shape = [f"n{size}" if dynamic and size > 1 else size for size in value.shape]
        params.append(span.set_span(span.var(f"x{index}", shape, value.dtype), f"x{index}"))
    results = build(*params)
    body = span.Tuple(results) if isinstance(results, list) else results
    return span.Module(span.Function(params, span.set_span(body, "node")))


def checked_export(mod, **options):
    model = span.to_onnx(mod, **options)
    onnx.checker.check_model(model, full_check=True)
    return model


def op_types(model):
    return [node.op_type for node in model.graph.node]


def check_module(mod, inputs, tolerance=OPERATOR, steps=0):
    """The export passes the checker, matches and imports again. The target must not need its unoptimised second try."""
    model = checked_export(mod)
    assert_matches(span.run(mod, inputs, target="onnxruntime"), span.run(mod, inputs), tolerance, steps)
    if not mod.state and isinstance(inputs, list):
        exported = export_function(mod.main)
        open_session(exported, threads=1).run(None, feeds_for(exported, mod.main, inputs))
    span.verify_span(from_onnx(model)[0])
    return model


def check_export(build, *inputs, tolerance=OPERATOR, symbolic=True):
    """With static shapes, then with symbols. Returns the op types of the static export."""
    if symbolic:
        check_module(module_of(build, inputs, symbolic=True), list(inputs), tolerance)
    return op_types(check_module(module_of(build, inputs), list(inputs), tolerance))


def run_at_opset(mod, inputs, opset):
    checked_export(mod, opset=opset)
    exported = ExportedModel(with_flat_interface(mod), opset)
    return open_session(exported, threads=1).run(None, feeds_for(exported, mod.main, inputs))
