"""Write the card of a model that has just been trained."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from firstread.models.card import Card, Epoch, Part, Training
from firstread.training.recipes import RECIPES, Options


def write_card(
    options: Options,
    main: Part,
    rows: Mapping[str, int],
    histories: Sequence[Sequence[Epoch]],
    data: Sequence[str] = (),
    **fields: Any,
) -> Path:
    training = Training.model_validate(
        {"recipe": options.recipe, "options": options.for_card(), "rows": rows}
        | {"histories": histories}
    )
    fields.setdefault("algorithm", RECIPES[options.recipe].summary)
    card = Card(
        name=options.name,
        file=main.file,
        sha256=main.sha256,
        data=tuple(dict.fromkeys((*options.credits, *data))),
        training=training,
        **fields,
    )
    card.write(path := options.out / f"{options.name}.json")
    return path
