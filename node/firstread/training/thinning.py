"""Fit a narrow VGG to an ImageNet one, layer by layer, on a few real pictures."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import scipy.linalg
import torch
from torch import Tensor
from torch.nn import functional

from firstread.training.imagenet import VGG16, Convolution, Vgg, load_vgg16
from firstread.training.trunk import standardised

_PLACES = 24_000
_RIDGE = 1e-3


@torch.no_grad()
def thinned(
    wide_layers: Sequence[Convolution], kind: Vgg, widths: Mapping[int, int], inputs: Tensor
) -> list[Convolution]:
    """A layer for each wide one whose number is in `widths`."""
    wide = narrow = inputs
    layers = []
    for number, wide_layer in enumerate(wide_layers[: max(widths) + 1]):
        if number in kind.pooled_before:
            wide, narrow = functional.max_pool2d(wide, 2), functional.max_pool2d(narrow, 2)
        wide = functional.conv2d(wide, *wide_layer, padding=1)
        if number in widths:
            places = torch.randperm(wide[:, 0].numel())[:_PLACES]
            image, row, column = torch.unravel_index(places, wide[:, 0].shape)
            responses = wide[image, :, row, column]
            targets = responses[:, _most_independent(responses.relu(), widths[number])]
            # From the narrow network's own last layer, so that its errors do not pile up.
            windows = functional.pad(narrow, (1, 1, 1, 1)).unfold(2, 3, 1).unfold(3, 3, 1)
            layers.append(_regression(windows[image, :, row, column], targets))
            narrow = functional.conv2d(narrow, *layers[-1], padding=1).relu_()
        wide.relu_()
    return layers


def thin_vgg16(file: Path | None, widths: Sequence[int], pictures: Tensor) -> list[Convolution]:
    """For grey pictures."""
    return thinned(load_vgg16(file), VGG16, dict(enumerate(widths)), standardised(pictures))


def _most_independent(activations: Tensor, count: int) -> Tensor:
    centred = activations - activations.mean(dim=0)
    _, order = scipy.linalg.qr(centred.numpy(), mode="r", pivoting=True)
    return torch.from_numpy(order[:count]).long()


def _regression(windows: Tensor, targets: Tensor) -> Convolution:
    inputs, targets = windows.flatten(1).double(), targets.double()
    centre = inputs.mean(dim=0)
    inputs -= centre
    gram = inputs.T @ inputs
    gram += (_RIDGE * gram.diagonal().mean() + 1e-9) * torch.eye(len(gram))
    weight = torch.linalg.solve(gram, inputs.T @ targets)
    bias = targets.mean(dim=0) - centre @ weight
    return weight.T.reshape(-1, *windows.shape[1:]).float(), bias.float()
