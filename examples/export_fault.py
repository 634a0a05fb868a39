"""A network that `torch.onnx.export` gets wrong without a warning. It needs onnxscript."""

import torch
from torch import nn


class Density(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU())
        self.count = nn.AvgPool2d(2, divisor_override=1)
        self.head = nn.Conv2d(16, 1, 1)

    def forward(self, image):
        x = self.features(image)
        x = self.count(x)
        return self.head(x).sigmoid()


torch.manual_seed(0)
program = torch.export.export(Density().eval(), (torch.rand(1, 3, 34, 34),))
torch.export.save(program, "density.pt2")
torch.onnx.export(program, f="density.onnx", external_data=False, verbose=False)
print("Now run: span compare density.pt2 density.onnx")
