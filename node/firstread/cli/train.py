"""`firstread train`."""

import re
from argparse import Namespace

from firstread.errors import SettingsError
from firstread.models.card import NAME_PATTERN, Card
from firstread.training.recipes import RECIPES, Options, starting_card


def train(arguments: Namespace) -> None:
    recipe = RECIPES[arguments.recipe]
    if arguments.start_from and arguments.recipe != "vgg16-thin":
        raise SettingsError("--start-from is for the recipe vgg16-thin")
    if arguments.name and not re.fullmatch(NAME_PATTERN, arguments.name):
        raise SettingsError("--name takes up to 64 letters, digits, dots, dashes and underscores")
    start = Card.read(starting_card(arguments.start_from)) if arguments.start_from else None
    same = ("labels", "recipe", "out", "images", "name", "seed", "validation_share")
    options = Options(
        **{
            name: getattr(arguments, name)
            for name in (*same, "start_from", "imagenet", "mix", "ct")
        },
        members=arguments.members or (len(start.training.histories) if start and start.training else 1),
        side=arguments.side or (start.input.height if start else Options.side),
        epochs=arguments.epochs or recipe.epochs,
        steps_an_epoch=arguments.steps or recipe.steps_an_epoch,
        noisy_sources=tuple(source.lower() for source in arguments.noisy_source),
        not_chest=tuple(arguments.not_chest),
        credits=tuple(arguments.credit),
    )
    try:
        from firstread.training import picture_check, pneumonia
    except ModuleNotFoundError as error:
        raise SettingsError(f"training needs {error.name}: install the extra 'train'") from error
    options.out.mkdir(parents=True, exist_ok=True)
    card = (picture_check.train if options.recipe == "picture-check" else pneumonia.train)(options)
    print(f"Wrote the model and its card, {card}")
