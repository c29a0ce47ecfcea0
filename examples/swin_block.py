"""A Swin block whose window moves are fused, trained beside a twin in plain PyTorch.

python examples/swin_block.py [cuda]
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

import warpfold as wf

WINDOW, SHIFT = 4, 2


@wf.fuse
def to_windows(x):
    """Shift and partition: one kernel forward, and one backward."""
    x = wf.roll(x, -SHIFT, (1, 2))
    return wf.rearrange(x, "n (h a) (w b) c -> n (h w) (a b) c", a=WINDOW, b=WINDOW)


@wf.fuse
def add_windows(x, windows):
    """Merge, shift back and add the residual."""
    y = wf.rearrange(windows, "n (h w) (a b) c -> n (h a) (w b) c", h=x.shape[1] // WINDOW, a=WINDOW)
    return x + wf.roll(y, SHIFT, (1, 2))


def plain_to_windows(x):
    n, height, width, c = x.shape
    x = x.roll((-SHIFT, -SHIFT), (1, 2)).view(n, height // WINDOW, WINDOW, width // WINDOW, WINDOW, c)
    return x.transpose(2, 3).reshape(n, -1, WINDOW * WINDOW, c)


def plain_add_windows(x, windows):
    n, height, width, c = x.shape
    y = windows.view(n, height // WINDOW, width // WINDOW, WINDOW, WINDOW, c).transpose(2, 3).reshape(x.shape)
    return x + y.roll((SHIFT, SHIFT), (1, 2))


class SwinBlock(nn.Module):
    """Attention within shifted windows, then an MLP, on (N, H, W, C)."""

    def __init__(self, size, channels, heads, to_windows, add_windows):
        super().__init__()
        self.heads, self.to_windows, self.add_windows = heads, to_windows, add_windows
        self.norm = nn.LayerNorm(channels)
        self.qkv, self.project = nn.Linear(channels, 3 * channels), nn.Linear(channels, channels)
        self.mlp = nn.Sequential(
            nn.LayerNorm(channels), nn.Linear(channels, 4 * channels), nn.GELU(), nn.Linear(4 * channels, channels)
        )
        # The shift brings opposite edges into one window. They must not attend to each other.
        rows, columns = (torch.arange(side) < SHIFT for side in size)
        regions = to_windows((2 * rows[:, None] + columns)[None, :, :, None])[:, :, None]
        self.register_buffer("mask", regions == regions.mT)

    def forward(self, x):
        q, k, v = self.qkv(self.to_windows(self.norm(x))).unflatten(-1, (3 * self.heads, -1)).movedim(2, 3).chunk(3, 2)
        attended = F.scaled_dot_product_attention(q, k, v, self.mask).movedim(3, 2).flatten(3)
        x = self.add_windows(x, self.project(attended))
        return x + self.mlp(x)


def train(moves, device, steps=10):
    """The losses of a block that learns to blur."""
    torch.manual_seed(0)
    block = SwinBlock((8, 12), 16, 2, *moves).to(device)
    x = torch.randn(4, 8, 12, 16).to(device)
    target = F.avg_pool2d(x.movedim(3, 1), 3, 1, 1).movedim(1, 3)
    optimizer, losses = torch.optim.SGD(block.parameters(), lr=0.5), []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = F.mse_loss(block(x), target)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main(device="cpu"):
    ours, plain = train((to_windows, add_windows), device), train((plain_to_windows, plain_add_windows), device)
    print("warpfold   PyTorch", *[f"{a:.6f}  {b:.6f}" for a, b in zip(ours, plain)], sep="\n")
    return ours, plain


if __name__ == "__main__":
    main(*sys.argv[1:])
