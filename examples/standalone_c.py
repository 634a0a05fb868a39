"""Exports a small network as C, and builds a program from it with nothing but `cc`."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from onnx import numpy_helper, parser

import span
from importers import from_onnx

NETWORK = """
<ir_version: 10, opset_import: ["" : 21]>
classifier (float[1, 1, 8, 8] image) => (float[1, 3] scores) {
    [conv] features = Conv<pads = [1, 1, 1, 1]>(image, filters)
    [relu] active = Relu(features)
    [flatten] flat = Flatten(active)
    [dense] logits = MatMul(flat, weights)
    [softmax] scores = Softmax(logits)
}
"""
MAIN = r"""
#include <stdio.h>
#include "model.h"

static model_arena arena;

int main(void)
{
    float image[MODEL_in_image_COUNT], scores[MODEL_out_scores_COUNT];
    for (int i = 0; i < MODEL_in_image_COUNT; ++i) image[i] = i / 64.0f;
    const int status = model_run(&arena, image, scores);
    if (status) {
        fprintf(stderr, "%s\n", model_error(status));
        return 1;
    }
    printf("C, in an arena of %d bytes: %.4f %.4f %.4f\n", MODEL_ARENA_BYTES, scores[0], scores[1], scores[2]);
    return 0;
}
"""

model, generator = parser.parse_model(NETWORK), np.random.default_rng(0)
for name, shape in {"filters": (4, 1, 3, 3), "weights": (256, 3)}.items():
    model.graph.initializer.append(numpy_helper.from_array(generator.normal(0, 0.2, shape).astype("float32"), name))
mod, _ = from_onnx(model)

with tempfile.TemporaryDirectory() as folder:
    span.to_c(mod, folder)
    Path(folder, "main.c").write_text(MAIN)
    print(Path(folder, "model.h").read_text(), flush=True)
    build = ["cc", "-std=c99", "-O2", "-Wall", "-Wextra", "-Werror", "main.c", "model.c", "model_weights.c", "-lm"]
    subprocess.run([*build, "-o", "classifier"], cwd=folder, check=True)
    subprocess.run([Path(folder, "classifier")], check=True)

[scores] = span.run(mod, [np.arange(64, dtype="float32").reshape(1, 1, 8, 8) / 64])
print("NumPy:", *(f"{score:.4f}" for score in scores[0]))
