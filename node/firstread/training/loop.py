"""The training loop of every recipe: seeded, with progress, and able to resume."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from firstread.errors import SettingsError
from firstread.models.card import Epoch
from firstread.progress import track

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@dataclass(frozen=True)
class Schedule:
    epochs: int
    steps_an_epoch: int
    rate: float
    weight_decay: float = 0
    one_cycle: bool = False
    """Also keeps a moving average of the weights, which is then the result."""
    patience: int | None = None
    """Stop after this many epochs with no better validation loss, and keep the best weights."""


@dataclass(frozen=True)
class Lesson:
    loss: Callable[[np.random.Generator, float], Tensor]
    """Draws a batch and gives its loss. Its second argument is the share of the run done."""
    validate: Callable[[nn.Module], tuple[float, float]]
    """Gives the loss and the AUROC on the validation rows."""


def fit(
    network: nn.Module, lesson: Lesson, schedule: Schedule, *, seed: int, checkpoint: Path, run: str
) -> list[Epoch]:
    """Train `network` in place. `run` stands for the data and options; a resume must match."""
    network.to(DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload]
    total = schedule.epochs * schedule.steps_an_epoch
    learning = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(
        learning, schedule.rate, weight_decay=schedule.weight_decay, fused=True
    )
    result = copy.deepcopy(network)
    history = _resume(checkpoint, run, network=network, result=result, optimiser=optimiser)
    for epoch in track(range(len(history), schedule.epochs), f"Training {checkpoint.stem}"):
        if _epochs_since_best(history) >= (schedule.patience or schedule.epochs):
            break
        # Seeding each epoch makes a resumed run the same as one that never stopped.
        chance = np.random.default_rng((seed, epoch))
        torch.manual_seed(int(chance.integers(2**31)))
        network.train()
        losses = []
        for step in range(epoch * schedule.steps_an_epoch, (epoch + 1) * schedule.steps_an_epoch):
            if schedule.one_cycle:
                optimiser.param_groups[0]["lr"] = schedule.rate * _one_cycle((step + 0.5) / total)
            loss = lesson.loss(chance, step / total)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
            if schedule.one_cycle:
                _move_towards(result, network, max(0.002, 10 / (step + 10)))
        validation_loss, auroc = lesson.validate(result if schedule.one_cycle else network)
        history.append(
            Epoch(loss=fmean(losses), validation_loss=validation_loss, validation_auroc=auroc)
        )
        print(f"epoch {epoch + 1}/{schedule.epochs}: {history[-1]}", flush=True)
        if not schedule.one_cycle and _epochs_since_best(history) == 0:
            result.load_state_dict(network.state_dict())
        _save(checkpoint, run, history, network=network, result=result, optimiser=optimiser)
    network.load_state_dict(result.state_dict())
    return history


@torch.no_grad()
def logits(network: nn.Module, pictures: Tensor) -> NDArray[np.float32]:
    network.eval().to(DEVICE)
    return torch.cat([network(batch.to(DEVICE)).cpu() for batch in pictures.split(8)]).numpy()


def _one_cycle(done: float) -> float:
    warm_up = 0.1
    if done < warm_up:
        return done / warm_up
    return 0.02 + 0.49 * float(1 + np.cos(np.pi * (done - warm_up) / (1 - warm_up)))


def _move_towards(average: nn.Module, network: nn.Module, share: float) -> None:
    for old, new in zip(average.state_dict().values(), network.state_dict().values(), strict=True):
        if old.is_floating_point():
            old.lerp_(new, share)


def _epochs_since_best(history: list[Epoch]) -> int:
    losses = [epoch.validation_loss for epoch in history]
    return len(losses) - 1 - losses.index(min(losses)) if losses else 0


def _resume(checkpoint: Path, run: str, **parts: nn.Module | torch.optim.Optimizer) -> list[Epoch]:
    if not checkpoint.exists():
        return []
    saved = torch.load(checkpoint, map_location=DEVICE)
    if saved["run"] != run:
        raise SettingsError(
            f"{checkpoint} is from a run with other data or options; "
            "delete it, or name another folder with --out"
        )
    for name, part in parts.items():
        part.load_state_dict(saved[name])
    print(f"Resuming {checkpoint} after epoch {len(saved['history'])}", flush=True)
    return [Epoch(**epoch) for epoch in saved["history"]]


def _save(
    checkpoint: Path, run: str, history: list[Epoch], **parts: nn.Module | torch.optim.Optimizer
) -> None:
    states = {name: part.state_dict() for name, part in parts.items()}
    partial = checkpoint.with_suffix(".partial")
    torch.save(states | {"run": run, "history": [epoch.model_dump() for epoch in history]}, partial)
    partial.replace(checkpoint)
