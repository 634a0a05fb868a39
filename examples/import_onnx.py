"""Export a small PyTorch network to ONNX, import the file, and print where each expression came from."""

import logging
import tempfile
import warnings
from pathlib import Path

import torch
from torch import nn

from importers import from_onnx


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.MaxPool2d(2))
        self.head = nn.Linear(8, 4)

    def forward(self, image):
        pooled = self.features(image).mean((2, 3))
        return self.head(pooled).softmax(-1)


logging.getLogger("torch.onnx").setLevel(logging.ERROR)
warnings.simplefilter("ignore", FutureWarning)

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "classifier.onnx"
    torch.onnx.export(Classifier().eval(), (torch.zeros(1, 3, 16, 16),), path, dynamo=True, verbose=False)
    mod, params = from_onnx(path, shape={"image": ("batch", 3, 16, 16)}, mmap=False)

print(mod)
print("head:", [expr.span.source_name for expr in mod.find("head")])
