"""VGG11 for colour patches, and the ordered thresholds that learn with it."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from firstread.cytology.categories import BETHESDA
from firstread.training import imagenet
from firstread.training.recipes import Options
from firstread.training.thinning import thinned
from firstread.training.trunk import Trunk

_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_VGG16_IN_VGG11 = (0, 2, 4, 6, 7, 9, 10, 12)
# At the weights' rate of learning, the thresholds would hardly move.
_THRESHOLD_GAIN = 30


def standardised(patches: Tensor) -> Tensor:
    mean, deviation = (patches.new_tensor(each)[:, None, None] for each in (_MEAN, _DEVIATION))
    return (patches - mean) / deviation


def vgg11(sample: Tensor, options: Options) -> tuple[nn.Module, str]:
    """With the credit for its starting weights. Given VGG16's, it is fitted to those."""
    kind, layers = imagenet.load(options.imagenet, imagenet.VGG11, imagenet.VGG16)
    if kind is imagenet.VGG16 or options.thinner > 1:
        kept = _VGG16_IN_VGG11 if kind is imagenet.VGG16 else range(kind.depth)
        widths = {number: max(len(layers[number][0]) // options.thinner, 8) for number in kept}
        layers = thinned(layers, kind, widths, standardised(sample))
    trunk = Trunk(layers, 1, sample, imagenet.VGG11, standardised)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(trunk.width, 1)
    return nn.Sequential(trunk, *head), kind.credit


class Graded(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.shifts = nn.Parameter(torch.zeros(len(BETHESDA) - 1))

    @property
    def thresholds(self) -> Tensor:
        """On the logit. Each is the last plus a gap above 0, so they stay ordered."""
        shifts = _THRESHOLD_GAIN * self.shifts
        return torch.cat([shifts[:1] - 1.5, softplus(shifts[1:] + 0.5)]).cumsum(0)

    def forward(self, patches: Tensor) -> Tensor:
        logits: Tensor = self.network(patches)
        return logits
