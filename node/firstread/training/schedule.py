"""How long a network learns, with which optimiser, and at what rate."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

_WARM_UP = 0.1


@dataclass(frozen=True)
class Schedule:
    epochs: int
    steps_an_epoch: int
    rate: float
    weight_decay: float = 0
    cosine: bool = False
    """A warm-up, and then a fall."""
    later_rates: tuple[tuple[int, float], ...] = ()
    """From which epoch each holds."""
    momentum: float | None = None
    """With it the optimiser is SGD, and without it AdamW."""
    nesterov: bool = False
    average: bool = False
    """The result is a moving average of the weights, and not those of the best epoch."""
    patience: int | None = None
    """Stop after this many epochs with no better validation loss."""

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_an_epoch

    def rate_at(self, step: int) -> float:
        done, epoch = (step + 0.5) / self.steps, step // self.steps_an_epoch
        if not self.cosine:
            return [self.rate, *(rate for first, rate in self.later_rates if first <= epoch)][-1]
        if done < _WARM_UP:
            return self.rate * done / _WARM_UP
        fallen = (done - _WARM_UP) / (1 - _WARM_UP)
        return self.rate * (0.02 + 0.49 * (1 + math.cos(math.pi * fallen)))

    def optimiser(self, network: nn.Module) -> torch.optim.Optimizer:
        learning = [parameter for parameter in network.parameters() if parameter.requires_grad]
        if self.momentum is None:
            return torch.optim.AdamW(
                learning, self.rate, weight_decay=self.weight_decay, fused=True
            )
        weights = [parameter for parameter in learning if parameter.dim() > 1]
        biases = [parameter for parameter in learning if parameter.dim() <= 1]
        groups: list[dict[str, Any]] = [
            {"params": weights, "weight_decay": self.weight_decay},
            {"params": biases},
        ]
        return torch.optim.SGD(groups, self.rate, self.momentum, nesterov=self.nesterov)
