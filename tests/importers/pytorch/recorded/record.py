"""Writes the files beside it, which need a torch other than the one that the tests run with.

python -m venv ENV && ENV/bin/pip install torch==2.9.0 torchvision==0.24.0
ENV/bin/python tests/importers/pytorch/recorded/record.py
"""

import zipfile
from pathlib import Path

import numpy as np
import torch
import torchvision.ops
from torch import nn
from torch.utils.mobile_optimizer import optimize_for_mobile

HERE = Path(__file__).parent


class LastState(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True), nn.Linear(6, 2)

    def forward(self, x):
        _, (h, c) = self.lstm(x)
        return self.head(torch.cat([h[-2], h[-1]], -1)), c


class Regions(nn.Module):
    def forward(self, x, boxes):
        settings = [(aligned, ratio) for aligned in (False, True) for ratio in (-1, 2)]
        aligned = [torchvision.ops.roi_align(x, boxes, (2, 3), 0.5, ratio, aligned) for aligned, ratio in settings]
        return *aligned, torchvision.ops.roi_pool(x, boxes, (2, 3), 0.5)


class Suppression(nn.Module):
    def forward(self, boxes, scores):
        return [torchvision.ops.nms(boxes, scores, threshold) for threshold in (0.0, 0.2, 0.5)]


class Deformable(nn.Module):
    def __init__(self):
        super().__init__()
        self.plain = torchvision.ops.DeformConv2d(4, 3, (2, 3), bias=False)
        self.grouped = torchvision.ops.DeformConv2d(4, 6, (2, 3), (2, 1), (1, 2), (1, 2), groups=2)

    def forward(self, x, offset, grouped_offset, mask):
        return self.plain(x, offset), self.grouped(x, grouped_offset, mask)


def regions():
    """Boxes inside the image, across its edges, beyond it, smaller than a pixel, and of no size."""
    boxes = [[0, 1.5, 2, 11, 9.2], [1, -4, -3, 6, 20], [1, 30, 30, 40, 44], [0, 3, 3, 3.4, 3.2], [1, 5, 5, 5, 5]]
    return torch.randn(2, 3, 6, 7), torch.tensor(boxes)


def candidates():
    """Random boxes; two whose overlap is exactly 0.2; one inside out; and scores that tie or are not finite."""
    corners = torch.rand(30, 2) * 10
    boxes = torch.cat([corners, corners + 1 + torch.rand(30, 2) * 6], 1)
    boxes[:3] = torch.tensor([[20, 20, 25, 21], [20, 20, 21, 21], [9, 9, 3, 3]])
    scores = torch.rand(30).round(decimals=1)
    boxes[3], scores[3], scores[4] = torch.tensor([40, 40, 41, 41]), -torch.inf, torch.nan
    return boxes, scores


def record(name, model, inputs):
    """A .pt2 file, and an .npz file of its inputs and outputs in order."""
    program = torch.export.export(model.eval(), inputs)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    program.example_inputs = None
    torch.export.save(program, HERE / f"{name}.pt2")
    with torch.no_grad():
        outputs = model(*inputs)
    np.savez(HERE / f"{name}.npz", *(tensor.numpy() for tensor in (*inputs, *outputs)))


def record_mobile():
    path = HERE / "optimised.ptl"
    script = torch.jit.script(nn.Sequential(nn.Conv2d(2, 3, 1), nn.ReLU()).eval())
    optimize_for_mobile(script)._save_for_lite_interpreter(str(path))
    # The debug entries hold paths of the machine that saved them.
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist() if not name.endswith("debug_pkl")}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in entries.items():
            archive.writestr(name, data)


if __name__ == "__main__":
    torch.manual_seed(0)
    record("lstm", LastState(), (torch.randn(3, 5, 4),))
    record("regions", Regions(), regions())
    record("suppression", Suppression(), candidates())
    shifts = torch.randn(2, 12, 4, 5) * 2, torch.randn(2, 24, 3, 7) * 2
    record("deformable", Deformable(), (torch.randn(2, 4, 5, 7), *shifts, torch.rand(2, 12, 3, 7)))
    record_mobile()
