"""The recipes and their options. Importable without PyTorch, so that `--help` can list them."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Recipe:
    summary: str
    epochs: int
    steps_an_epoch: int


RECIPES = {
    "vgg16-thin": Recipe("a narrow VGG16, taught by boxes where there are any (shipped)", 12, 500),
    "vgg16-frozen": Recipe("published: full VGG16, of which only a dense head learns", 20, 100),
    "vgg16-finetuned": Recipe("published: the same, and the last convolution learns", 20, 100),
    "picture-check": Recipe("is this a frontal chest, and which way up (shipped)", 10, 300),
}


@dataclass(frozen=True)
class Options:
    labels: Path
    recipe: str
    out: Path
    epochs: int
    steps_an_epoch: int
    images: Path | None = None
    name: str | None = None
    seed: int = 0
    members: int = 1
    side: int = 160
    validation_share: float = 0.15
    start_from: str | None = None
    imagenet: Path | None = None
    noisy_sources: tuple[str, ...] = ()
    mix: tuple[float, ...] = ()
    not_chest: tuple[Path, ...] = ()
    ct: Path | None = None
    credits: tuple[str, ...] = ()

    def for_card(self) -> dict[str, str]:
        """What shaped the model, without the paths of the machine that made it."""
        shaping = ("epochs", "steps_an_epoch", "seed", "members", "validation_share")
        values = {name: getattr(self, name) for name in shaping} | {
            "start_from": self.start_from and Path(self.start_from).stem,
            "noisy_sources": ",".join(self.noisy_sources) or None,
            "mix": ",".join(map(str, self.mix)) or None,
        }
        return {name: str(value) for name, value in values.items() if value is not None}


def starting_card(name: str) -> Path:
    from firstread.models.card import shipped_card

    return shipped_card("vgg16-thin") if name == "shipped" else Path(name)
