import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import span
from importers import from_onnx
from tests.support.matching import assert_matches, sample
from tests.support.onnx_models import (
    check_model,
    floats,
    ints,
    node_model,
    parse,
)

WEIGHT = sample(33, 17)
DTYPES = [code for code in TensorProto.DataType.values() if code not in (TensorProto.UNDEFINED, TensorProto.STRING)]


def model_of(tensor):
    graph = helper.make_graph([], "g", [], [onnx.ValueInfoProto(name="w")], [tensor])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def external(folder, location="weights.bin", **entries):
    """A model whose one weight lies 5 bytes into a file, and that file."""
    tensor = TensorProto(name="w", dims=WEIGHT.shape, data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, "offset": 5, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "m.onnx").write_bytes(model_of(tensor).SerializeToString())
    (folder / "weights.bin").write_bytes(b"12345" + WEIGHT.tobytes())
    return folder / "m.onnx", folder / "weights.bin"


def overwrite_first_value(path):
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(WEIGHT.tobytes()))
        file.write(np.float32(42).tobytes())


@pytest.mark.parametrize("code", DTYPES, ids=TensorProto.DataType.Name)
@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("shape", [(3,), (21, 53)])
def test_every_dtype_in_either_encoding(code, raw, shape):
    values = np.resize(floats(1, 0, 1, 1, 0), shape) * sample(*shape, low=-7, high=7).round()
    values = np.abs(values) if TensorProto.DataType.Name(code).startswith("U") else values
    with np.errstate(invalid="ignore"):
        values = values.astype(helper.tensor_dtype_to_np_dtype(code))
    tensor = numpy_helper.from_array(values, "w") if raw else helper.make_tensor("w", code, shape, values)
    [read] = span.run(from_onnx(model_of(tensor).SerializeToString())[0], [])
    expected = numpy_helper.to_array(tensor)
    assert (read.dtype, read.shape, read.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


def test_sparse_weights():
    model = parse("g (float[2, 3] x) => (float[2, 3] y) { y = Add(x, w) }")
    parts = numpy_helper.from_array(floats(5, -7), "w"), numpy_helper.from_array(ints([0, 2], [1, 0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    check_model(model, {"x": sample(2, 3)})


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("place", ["raw_data", "float_data", "Constant", "external"])
def test_weights_are_views_of_the_file_unless_copied(tmp_path, place, mmap):
    path = data = tmp_path / "m.onnx"
    if place == "external":
        path, data = external(tmp_path)
    elif place == "Constant":
        onnx.save(node_model("Constant", value=numpy_helper.from_array(WEIGHT), outputs=["w"])[0], path)
    else:
        values = WEIGHT.tobytes() if place == "raw_data" else WEIGHT
        onnx.save(model_of(helper.make_tensor("w", TensorProto.FLOAT, WEIGHT.shape, values, place == "raw_data")), path)
    _, params = from_onnx(path, mmap=mmap)
    assert_matches(params["w"], WEIGHT, tolerance=0)
    overwrite_first_value(data)
    assert (params["w"][0, 0] == 42) == mmap


@pytest.mark.parametrize(
    "data", [{"raw_data": bytes(12)}, {"raw_data": bytes(4000)}, {"float_data": [1.0] * 500}, {"float_data": [1.0]}, {}]
)
def test_a_buffer_that_disagrees_with_its_shape(data):
    model = model_of(TensorProto(name="w", dims=WEIGHT.shape, data_type=TensorProto.FLOAT, **data))
    with pytest.raises(span.InvalidModelError, match=r"'w' is damaged: its shape \(33, 17\)"):
        from_onnx(model.SerializeToString())


def test_missing_or_short_external_data(tmp_path):
    path, data = external(tmp_path)
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(span.InvalidModelError, match=r"'weights\.bin' is too short"):
        span.load(path)
    data.unlink()
    with pytest.raises(span.InvalidModelError, match=r"'weights\.bin'.*is missing"):
        span.load(path)
    with pytest.raises(span.InvalidModelError, match="give the model's path"):
        from_onnx(path.read_bytes())


@pytest.mark.parametrize("entries", [{"length": 8}, {"offset": -4}, {"offset": "soon"}])
def test_external_data_that_is_described_wrongly(tmp_path, entries):
    with pytest.raises(span.InvalidModelError, match="'w' is damaged"):
        span.load(external(tmp_path, **entries)[0])


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_stays_inside_the_models_folder(tmp_path, way):
    _, outside = external(tmp_path)
    path, _ = external(tmp_path / "inner", {"relative": "../weights.bin", "absolute": outside, "link": "link"}[way])
    (path.parent / "link").symlink_to(outside)
    with pytest.raises(span.InvalidModelError, match="outside the model's folder"):
        span.load(path)


def test_a_download_cache_links_the_model_and_its_data_into_one_store(tmp_path):
    (tmp_path / "snapshot").mkdir()
    for file in external(tmp_path / "blobs"):
        (tmp_path / "snapshot" / file.name).symlink_to(file)
    assert_matches(span.load(tmp_path / "snapshot" / "m.onnx").params["w"], WEIGHT, tolerance=0)


def test_a_file_for_each_tensor_keeps_none_open(tmp_path):
    resource = pytest.importorskip("resource")
    body = " ".join(f"x{k + 1} = Add(x{k}, w{k})" for k in range(300))
    model = parse(f"g (float[512] x0) => (float[512] x300) {{ {body} }}")
    model.graph.initializer.extend(numpy_helper.from_array(np.full(512, k, "float32"), f"w{k}") for k in range(300))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        mod, params = from_onnx(tmp_path / "m.onnx")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert not params["w7"].flags.writeable
    assert span.run(mod, [np.zeros(512, "float32")])[0][0] == sum(range(300))
