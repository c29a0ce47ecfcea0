"""A spatial transformer that learns to straighten pictures, trained beside a twin in plain PyTorch.

python examples/spatial_transformer.py [cuda]
"""

import sys

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import warpfold as wf
from warpfold.porting import from_affine_grid

SIDE = 24


def warp(images, theta):
    """`theta` is as `affine_grid` takes it: destination to source, where the image spans -1 to 1."""
    return wf.warp_affine(images, from_affine_grid(theta, images.shape[-2:]), inverse=True)


def plain_warp(images, theta):
    return F.grid_sample(images, F.affine_grid(theta, images.shape, align_corners=False), align_corners=False)


class SpatialTransformer(nn.Module):
    """Gradients reach `features` through the warp's image, and `locate` through its matrix."""

    def __init__(self, warp):
        super().__init__()
        self.warp = warp
        self.features = nn.Conv2d(1, 1, 3, padding=1)
        self.locate = nn.Sequential(nn.Flatten(), nn.Linear(SIDE * SIDE, 32), nn.Tanh(), nn.Linear(32, 6))
        nn.init.dirac_(self.features.weight)

    def forward(self, images):
        theta = torch.eye(2, 3, device=images.device) + self.locate(images).view(-1, 2, 3) / 4
        return self.warp(self.features(images), theta)


def train(warp, device, steps=10):
    """The losses of a model that is shown a bar, turned and shifted, and should give it back upright."""
    torch.manual_seed(0)
    model, rng = SpatialTransformer(warp).to(device, torch.float64), np.random.default_rng(0)
    axis = torch.linspace(-1, 1, SIDE, dtype=torch.float64, device=device)
    upright = torch.exp(-3 * axis[:, None] ** 2 - 20 * axis**2).expand(16, 1, -1, -1)
    poses = wf.affine_matrix((SIDE, SIDE), angle=rng.uniform(-40, 40, 16), translate=rng.uniform(-3, 3, (16, 2)))
    images = wf.warp_affine(upright, poses)
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.3), []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = F.mse_loss(model(images), upright)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main(device="cpu"):
    ours, plain = train(warp, device), train(plain_warp, device)
    print("warpfold   PyTorch", *[f"{a:.6f}  {b:.6f}" for a, b in zip(ours, plain)], sep="\n")
    return ours, plain


if __name__ == "__main__":
    main(*sys.argv[1:])
