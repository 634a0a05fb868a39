import collections
import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import span
from importers import from_jax
from importers.jax.format import FORMAT
from tests.support.importing import check_import, op_names
from tests.support.jax_checks import check_function, exported, leaves
from tests.support.matching import assert_matches, sample

X, PARAMS = sample(3, 5), {"w": sample(5, 4), "b": sample(4)}
Pair = collections.namedtuple("Pair", "unused x")
jax.export.register_namedtuple_serialization(Pair, serialized_name="tests.pair")


def dense(params, x):
    return {"y": jnp.tanh(x @ params["w"] + params["b"]), "rows": (x.sum(1),)}


@pytest.fixture(scope="module")
def export():
    return exported(dense, PARAMS, X, batched=[1])


def test_leaves_are_named_by_their_paths():
    mod = check_function(dense, PARAMS, X)
    assert (list(mod.inputs), list(mod.outputs)) == (["params.b", "params.w", "x"], ["rows.0", "y"])
    assert op_names(mod) == ["reduce_sum", "matmul", "add", "tanh"]


@pytest.mark.parametrize("form", ["serialized", "text", "bytecode"])
def test_a_file_is_told_by_its_content(export, form, tmp_path):
    content = {"serialized": export.serialize(), "text": export.mlir_module().encode()}
    (tmp_path / "model").write_bytes(content.get(form, export.mlir_module_serialized))
    x = sample(7, 5)
    expected = [x.sum(1), np.tanh(x @ PARAMS["w"] + PARAMS["b"])]
    mod = check_import(lambda **options: span.load(tmp_path / "model", **options), leaves([PARAMS, x]), expected)
    assert mod.outputs["y"].shape == ("batch" if form == "serialized" else "x_dim0", 4)


def test_weights_keep_their_names(export):
    bound, _ = from_jax(functools.partial(dense, PARAMS), example_inputs=X)
    fixed, _ = from_jax(export, constants={"params": PARAMS})
    for mod in (bound, fixed):
        assert (list(mod.inputs), sorted(mod.params)) == (["x"], ["params.b", "params.w"])
    assert_matches(span.run(fixed, [X]), span.run(bound, [X]))


def test_sizes_may_be_fixed_or_made_symbolic(export):
    assert from_jax(export, shape={"x": (2, 5)})[0].outputs["y"].shape == (2, 4)
    traced, _ = from_jax(lambda x: x.reshape(-1, 2)[::2], shape={"x": ("n", 4)})
    assert traced.outputs["output"].shape == ("n", 2)
    with pytest.raises(span.InputError, match=r"traced as Tensor\[\(batch, 5\)"):
        from_jax(export, shape={"x": (2, 6)})


def test_a_formula_of_sizes_is_checked_when_the_module_runs():
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("2*half"), "float32")
    mod, _ = from_jax(jax.export.export(jax.jit(lambda x: x.reshape(2, -1)))(spec))
    assert str(mod.outputs["output"].shape) == "(2, floordiv(x_dim0, 2))"
    with pytest.raises(span.ExecutionError, match="remainder"):
        span.run(mod, [sample(5)])


def test_an_export_needs_no_registered_types_and_keeps_unused_arguments():
    content = exported(lambda given: -given.x, Pair(np.int8([1]), X), platforms=["tpu", "cpu"]).serialize()
    mod, _ = from_jax(content.replace(b"tests.pair", b"tests.gone"))
    assert list(mod.inputs) == ["arg0", "given.x"]
    assert_matches(span.run(mod, [np.int8([1]), X]), [-X])


def test_loops_and_branches_stay_and_a_weight_is_not_carried():
    def recurrent(xs):
        def step(h, x):
            h = lax.cond(x[0] > 0, jax.nn.sigmoid, jnp.sin, h + x @ PARAMS["w"])
            return h, h

        return lax.scan(step, jnp.zeros(4), xs)

    mod = check_function(recurrent, X)
    (loop,) = [expr for expr in mod.exprs() if isinstance(expr, span.While)]
    assert loop.carried_count == 3 and any(isinstance(expr, span.If) for expr in mod.exprs())
    assert "sigmoid" in op_names(mod)


def test_windows_and_extremes_are_their_own_ops():
    def layers(x, w):
        up = lax.conv_transpose(x, w, (2,), "SAME")
        return jnp.argmax(lax.cumsum(lax.reduce_window(up, -np.inf, lax.max, (1, 2, 1), (1, 2, 1), "VALID"), 1), -1)

    mod = check_function(layers, sample(2, 5, 3), sample(3, 3, 4))
    assert op_names(mod)[-5:] == ["conv_transpose", "max_pool", "cumsum", "argmax", "cast"]


def test_indexing_and_casts_are_as_in_jax():
    def picked(x):
        return jnp.take(x, jnp.argmax(x, 1), 1), x.at[1].add(2.0), (x * 400).astype("uint8") // 3

    check_function(picked, X)


def warped(x):
    warp = jax.ffi.ffi_call("warp", jax.ShapeDtypeStruct(x.shape, x.dtype))
    return warp(x, gain=np.float32(3)) + jnp.linalg.cholesky(x[:, :3])[0, 0]


def test_custom_calls_are_unsupported_ops_like_any_other():
    with pytest.raises(span.UnsupportedOpError, match=r"(?s)2 operators.*warp .*test_importer.py:\d+.*potrf"):
        from_jax(warped, example_inputs=X)
    assert op_names(from_jax(warped, example_inputs=X, unsupported="opaque")[0]).count("opaque") == 2
    converters = {
        "warp": lambda inputs, attrs: inputs[0] * attrs["gain"],
        "stablehlo.custom_call": lambda inputs, attrs: [inputs[0], span.const(0, "int32")],
    }
    mod, _ = from_jax(warped, example_inputs=X, custom_convert_map=converters)
    assert_matches(span.run(mod, [X]), [3 * X + X[0, 0]])


def test_examples_are_flattened_in_the_order_of_the_inputs():
    examples = {"x": X, "params": PARAMS}
    assert list(from_jax(dense, example_inputs=examples)[0].inputs) == ["x", "params.b", "params.w"]
    assert_matches(FORMAT.flatten(examples), [X, PARAMS["b"], PARAMS["w"]])


def test_a_file_with_a_custom_call_is_not_run_without_trust(tmp_path):
    (tmp_path / "m.mlir").write_text(
        """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
             %y = stablehlo.custom_call @warp(%x) : (tensor<2xf32>) -> tensor<2xf32>
             return %y : tensor<2xf32>
           }"""
    )
    with pytest.raises(span.UsageError, match="only with trust=True"):
        span.compare(tmp_path / "m.mlir", custom_convert_map={"warp": lambda inputs, attrs: inputs[0]})


def test_compare_holds_each_node_to_jax(export):
    assert span.compare(export).ok
    wrong = {"stablehlo.tanh": lambda inputs, attrs: span.ops.sin(inputs[0])}
    report = span.compare(functools.partial(dense, PARAMS), inputs=[X], custom_convert_map=wrong)
    assert [row.span.source_name for row in report.faults] == ["jit(dense)/tanh"]


RECURSIVE = "func.func @main(%x: tensor<f32>) -> tensor<f32> { %y = call @main(%x) : (tensor<f32>) -> tensor<f32>"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda export: export.serialize()[:900], "cut off"),
        (lambda export: export.mlir_module_serialized[:-9], "damaged"),
        (lambda export: export.mlir_module_serialized.replace(b"tanh_v", b"tanh\xff\xff"), "damaged"),
        (lambda export: export.mlir_module().replace("stablehlo.tanh", "stablehlo.tanhh"), "damaged.*tanhh"),
        (lambda export: "module {}", "no public function"),
        (lambda export: RECURSIVE + " return %y : tensor<f32> }", "calls itself"),
        (lambda export: b"\x93NUMPY", "NumPy array"),
    ],
)
def test_a_damaged_model_is_refused_quietly(export, damage, message, capfd):
    with pytest.raises(span.InvalidModelError, match=message):
        from_jax(damage(export))
    assert capfd.readouterr().err == ""


def test_a_function_that_cannot_be_traced_is_refused_at_its_line():
    with pytest.raises(span.UsageError, match="example_inputs"):
        from_jax(dense)
    with pytest.raises(span.ConversionError, match=r"(?s)functools.partial.*test_importer.py:\d+"):
        from_jax(lambda x, count: x if count > 1 else -x, example_inputs=(X, 2))
    with pytest.raises(span.ConversionError, match=r"functools\.partial"):
        from_jax(jax.jit(lambda x, count: x[:count], static_argnums=1), example_inputs=(X, 2))


def test_without_jaxlib_the_error_has_the_line_that_installs_it(export, monkeypatch, tmp_path):
    (tmp_path / "model").write_bytes(export.serialize())
    monkeypatch.delattr("jaxlib.mlir.ir.FusedLoc")
    with pytest.raises(span.MissingDependencyError, match="newer jaxlib"):
        span.load(tmp_path / "model")
    monkeypatch.setitem(sys.modules, "jaxlib", None)
    with pytest.raises(span.MissingDependencyError, match=r'pip install "\.\[jax\]"'):
        span.load(tmp_path / "model")
