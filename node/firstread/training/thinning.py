"""Fit a narrow VGG16 to the ImageNet one, layer by layer, on a few real pictures."""

from collections.abc import Sequence

import scipy.linalg
import torch
from torch import Tensor
from torch.nn import functional

from firstread.training.imagenet import POOLED_BEFORE, Convolution
from firstread.training.networks import standardised

_PLACES = 24_000
_RIDGE = 1e-3


@torch.no_grad()
def thin_vgg16(
    wide_layers: Sequence[Convolution], widths: Sequence[int], pictures: Tensor
) -> list[Convolution]:
    wide = narrow = standardised(pictures)
    layers = []
    for number, (wide_layer, width) in enumerate(zip(wide_layers, widths, strict=True)):
        if number in POOLED_BEFORE:
            wide, narrow = functional.max_pool2d(wide, 2), functional.max_pool2d(narrow, 2)
        wide = functional.conv2d(wide, *wide_layer, padding=1)
        places = torch.randperm(wide[:, 0].numel())[:_PLACES]
        image, row, column = torch.unravel_index(places, wide[:, 0].shape)
        responses = wide[image, :, row, column]
        targets = responses[:, _most_independent(responses.relu(), width)]
        # From the narrow network's own last layer, so that its errors do not pile up.
        windows = functional.pad(narrow, (1, 1, 1, 1)).unfold(2, 3, 1).unfold(3, 3, 1)
        layers.append(_regression(windows[image, :, row, column], targets))
        wide, narrow = wide.relu_(), functional.conv2d(narrow, *layers[-1], padding=1).relu_()
    return layers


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
