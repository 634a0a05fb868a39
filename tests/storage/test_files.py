import json
import mmap
import random
import struct
from pathlib import Path

import numpy as np
import pytest

import span
from span import ops
from span.storage import container
from tests.support.matching import assert_matches, sample
from tests.support.odd_modules import ODD_MODULES, control_flow, layers
from tests.support.random_graphs import random_module
from tests.support.rewrites import assert_same_module, module, node, tensor, weight

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def path(tmp_path):
    span.save(layers(), tmp_path / "m.span")
    return tmp_path / "m.span"


def rewritten(path, change):
    """The file with another manifest, and checksums that agree with it."""
    manifest, data = container.read_container(path, mapped=False)
    with path.open("wb") as file:
        container.write_container(file, change(manifest) or manifest, [np.frombuffer(data, np.uint8)])
    return path


@pytest.mark.parametrize("build", [*ODD_MODULES, lambda: span.optimize(random_module(1, dynamic=True, state=True))])
@pytest.mark.parametrize("mapped", [True, False])
def test_a_file_keeps_everything_and_saves_again_to_the_same_bytes(build, mapped, path):
    mod = build()
    span.save(mod, path)
    first = path.read_bytes()
    loaded = span.load(path, mmap=mapped)
    span.save(loaded, path)
    assert_same_module(loaded, mod)
    assert path.read_bytes() == first


@pytest.mark.parametrize("build", ODD_MODULES)
def test_files_of_version_1_still_open(build):
    assert_same_module(span.load(FIXTURES / f"v1_{build.__name__}.span"), build())


def test_a_file_of_version_1_still_computes_the_same():
    (scores,) = span.run(span.load(FIXTURES / "v1_layers.span"), [np.full((1, 2, 1, 3), -5, "int8")])
    # Every real input is -2, and only the kernels' middle rows, [-6, -5, -4] / 8 and [3, 4, 5] / 8, meet it.
    np.testing.assert_array_equal(scores, np.array([[[[0, 0, 0.25]]]], "float32"))


def test_weights_are_aligned_read_only_views_of_the_file_and_are_stored_once(path):
    shared = weight("w", 301, 7)
    twin = node("twin", span.Constant(shared.data, name="w"))
    span.save(module(shared + twin + weight("b", 7)), path)
    assert path.stat().st_size < 1.5 * shared.data.nbytes
    for array in span.load(path).params.values():
        assert array.ctypes.data % 64 == 0
        assert not array.flags.writeable
        while isinstance(array, np.ndarray):
            array = array.base
        assert isinstance(array.obj, mmap.mmap)


def test_a_failed_save_leaves_the_old_file(path):
    before = path.read_bytes()
    with pytest.raises(span.TargetError, match=r"(?s)cannot hold.*bad"):
        span.save(module(node("bad", span.Constant(np.array([object()])))), path)
    with pytest.raises(span.UsageError, match="cannot write"):
        span.save(layers(), path / "inside.span")
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:8] + struct.pack("<I", 3) + data[12:], "version 3, .* up to version 2; upgrade"),
        (lambda data: data[:20], "cut off"),
        (lambda data: data[:-1], "cut off"),
        (lambda data: data + b"\0", "too long"),
        (lambda data: data.replace(b"relu", b"tanh"), "graph does not match its checksum"),
        (lambda data: data[:-68] + b"\1" + data[-67:], "weights do not match their checksum"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(path, damage, message):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(span.InvalidModelError, match=message):
        span.load(path)


def test_an_op_that_is_not_registered_is_named_with_its_span(path):
    rewritten(path, lambda manifest: json.loads(json.dumps(manifest).replace('"relu"', '"warp"')))
    with pytest.raises(span.InvalidModelError, match=r"(?s)'warp', which is not registered.*act"):
        span.load(path)


def test_an_older_manifest_is_migrated(path, monkeypatch):
    monkeypatch.setattr(container, "VERSION", 3)
    monkeypatch.setattr(container, "MIGRATIONS", {2: lambda manifest: {**manifest, "outputs": ["renamed"]}})
    assert list(span.load(path).outputs) == ["renamed"]


@pytest.mark.parametrize("build", [layers, control_flow])
def test_a_mutated_manifest_loads_or_is_refused(build, path):
    generator, mod, refused = random.Random(0), build(), 0

    def mutate(manifest):
        holders = [manifest]
        for holder in holders:
            values = holder.values() if isinstance(holder, dict) else holder
            holders += [value for value in values if value and isinstance(value, dict | list)]
        holder = generator.choice(holders)
        key = generator.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        holder[key] = generator.choice([None, -1, 0, 3, 2**70, 0.5, "x", [], {}, [[]]])

    for _ in range(100):
        span.save(mod, path)
        try:
            span.load(rewritten(path, mutate)).astext(detail="full")
        except span.InvalidModelError:
            refused += 1
    assert refused > 40


def test_a_shape_fixes_symbols_in_bodies_too(path):
    span.save(control_flow(), path)
    fixed = span.load(path, shape={"x": (4, 3)})
    assert "n" not in {
        str(dim) for f in fixed.functions.values() for p in f.params for dim in getattr(p.type, "shape", ())
    }
    assert fixed.outputs["output_1"] == span.OptionalType(span.TensorType((4, 3)))
    assert_matches(span.run(fixed, [sample(4, 3)]), span.run(control_flow(), [sample(4, 3)]))


def test_the_importers_other_options(path):
    span.save(module(node("act", ops.relu(tensor("x", 3) * tensor("keep") + weight("b", 3))) * 2.0), path)
    assert list(span.load(path, constants={"keep": 0.5}, freeze_params=False).inputs) == ["x", "b"]
    assert list(span.load(path, outputs=["act"], dtype={"x": "float32"}, trust=True).outputs) == ["act"]
    assert "/*" not in str(span.load(path, spans=False))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": {"input_1": (1, 3, 4, 3)}}, "cannot become"),
        ({"shape": {"other": (1,)}}, "no tensor input 'other'"),
        ({"dtype": {"image": "float32"}}, "import the source model again"),
        ({"signature": "serve"}, "no option 'signature'"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused(path, options, message):
    with pytest.raises(span.UsageError, match=message):
        span.load(path, **options)


def test_columns_are_kept_by_a_file_and_by_the_text(path):
    columns = [(4, 11), (14, None), None]
    frames = tuple(span.Frame("net.py", 7, "forward", columns=each) for each in columns)
    mod = module(span.set_span(ops.relu(tensor("x", 2)), span.Origin("jax", "act", frames=frames)))
    span.save(mod, path)
    for loaded in (span.load(path), span.parse(mod.astext(detail="full"), {})):
        assert [frame.columns for frame in loaded.main.body.span.node.frames] == columns
    for damaged in ([[0, 5, 1]], [[99, 0, 1]], [[0, "x", 1]]):
        with pytest.raises(span.InvalidModelError, match="damaged"):
            span.load(rewritten(path, lambda manifest, table=damaged: {**manifest, "columns": table}))


@pytest.mark.parametrize("build", [layers, control_flow])
def test_files_of_version_2_from_before_columns_still_open(build):
    assert_same_module(span.load(FIXTURES / f"v2_{build.__name__}.span"), build())
