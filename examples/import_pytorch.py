"""Import a small PyTorch network, and see which module and line each expression came from."""

import torch
from torch import nn

import span
from importers import from_pytorch


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.head = nn.Linear(8, 10)

    def forward(self, image):
        pooled = self.features(image).mean((2, 3))
        return self.head(pooled).softmax(-1)


model, image = Classifier().eval(), torch.rand(2, 3, 16, 16)
mod, params = from_pytorch(model, example_inputs=(image,), dynamic_shapes=({0: torch.export.Dim("batch")},))
print(mod)

(probabilities,) = span.run(mod, [image.numpy()])
print("largest difference from torch:", abs(probabilities - model(image).detach().numpy()).max())
