import pytest

import span

tf = pytest.importorskip("tensorflow")


@pytest.mark.parametrize("in_function", [False, True])
def test_a_file_s_graph_writes_nothing_unless_it_is_trusted(tmp_path, in_function):
    written, path = tmp_path / "written", tmp_path / "graph.pb"

    def write():
        tf.io.write_file(str(written), "text")

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder("float32", (2, 3), "x")
        (tf.function(write) if in_function else write)()
        with tf.control_dependencies([graph.get_operations()[-1]]):
            tf.tanh(x, name="y")
    path.write_bytes(graph.as_graph_def().SerializeToString())
    with pytest.raises(span.UsageError, match="WriteFile"):
        span.compare(path, outputs=["y"])
    assert "was not run" in str(span.compare(path, path, outputs=["y"]))
    assert not written.exists()
    assert span.compare(path, outputs=["y"], trust=True).ok
