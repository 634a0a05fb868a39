"""TensorFlow's own results for the public models."""

from google.protobuf import text_format

from tests.support.shared_models import ENTRIES, model_path
from tests.support.tensorflow_graphs import tf, v1


def reference_calls(file, calls, outputs=None):
    """The outputs for each dict of inputs in turn, with state carried from one call to the next."""
    path, entry = str(model_path(file)), ENTRIES[file]
    if entry["format"] == "keras":
        import keras

        model = keras.saving.load_model(path, compile=False)
        return [[model(*inputs.values(), training=False).numpy()] for inputs in calls]
    with tf.Graph().as_default(), v1.Session() as session:
        names = {}
        if entry["format"] == "saved_model":
            signature = v1.saved_model.loader.load(session, ["serve"], path).signature_def[entry["signature"]]
            names = {key: info.name for key, info in (*signature.inputs.items(), *signature.outputs.items())}
        elif path.endswith(".meta"):
            v1.train.import_meta_graph(path, clear_devices=True).restore(session, path.removesuffix(".meta"))
        else:
            tf.import_graph_def(_graph_def(path), name="")

        def tensor(name):
            return names.get(name, name if ":" in name else f"{name}:0")

        fetches = [tensor(name) for name in outputs or entry["outputs"]]
        return [session.run(fetches, {tensor(name): value for name, value in inputs.items()}) for inputs in calls]


def _graph_def(path):
    with open(path, "rb") as file:
        data = file.read()
    return text_format.Parse(data, v1.GraphDef()) if path.endswith(".pbtxt") else v1.GraphDef.FromString(data)
