"""Random warps of an image and its mask in a PyTorch DataLoader's workers."""

import torch
from torch.utils.data import DataLoader, Dataset

import warpfold as wf

IGNORED = 255  # the label of what lies outside the image


@wf.fuse
def augment(image, mask, matrix, size):
    """uint8 (H, W, 3) and (H, W), to float32 (3, *size) and uint8 `size`. Labels must not be blended."""
    pixels = wf.warp_affine(image.astype("float32"), matrix, size, border="reflect", channels_last=True)
    labels = wf.warp_affine(mask, matrix, size, interpolation="nearest", fill=IGNORED)
    return wf.permute(pixels / 255, (2, 0, 1)), labels


class Augmented(Dataset):
    def __init__(self, images, masks, size):
        self.images, self.masks, self.size = images, masks, size

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        turn, zoom, flip = torch.rand(3).tolist()  # PyTorch seeds its generator differently in each worker
        scale = 0.8 + 0.4 * zoom
        image, mask = self.images[index], self.masks[index]
        matrix = wf.affine_matrix(
            mask.shape, self.size, angle=60 * turn - 30, scale=(-scale if flip < 0.5 else scale, scale)
        )
        return augment(image, mask, matrix, self.size)


if __name__ == "__main__":
    images = torch.randint(256, (8, 120, 160, 3), dtype=torch.uint8)
    for pixels, labels in DataLoader(Augmented(images, images[..., 0] // 64, (96, 96)), batch_size=4, num_workers=2):
        print(pixels.shape, pixels.dtype, labels.shape, labels.dtype)
