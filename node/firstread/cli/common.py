"""What several commands share."""

from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from firstread.isolation.pool import reader_pool

if TYPE_CHECKING:
    from firstread.config.settings import Settings
    from firstread.engine.engine import Engine


def with_options(settings: "Settings", arguments: Namespace) -> "Settings":
    changes: dict[str, object] = {"device": arguments.device or settings.device}
    if card := getattr(arguments, "model", None):
        # A threshold belongs to the weights that it was chosen for.
        changes["model"] = type(settings.model)(card=card)
    return settings.model_copy(update=changes)


def settings_of(arguments: Namespace) -> "Settings":
    from firstread.config.settings import load_settings

    return with_options(load_settings(arguments.config), arguments)


@contextmanager
def open_engine(
    arguments: Namespace, files: int, adjust: Callable[["Settings"], "Settings"] = lambda same: same
) -> Iterator["Engine"]:
    # The readers start first, and import their libraries while we import ours.
    with closing(reader_pool(1 if files <= 1 else None)) as readers:
        from firstread.engine.engine import Engine

        settings = adjust(settings_of(arguments))
        if settings.workers and files > 1:
            readers.grow(settings.workers)
        yield Engine(settings, readers)


def state_folder(arguments: Namespace, settings: "Settings") -> Path:
    from firstread.doors.orthanc.folder import installed_state
    from firstread.state.folder import default_folder

    return (
        arguments.state or settings.state or installed_state(arguments.config) or default_folder()
    )


def files_in(paths: Iterable[Path]) -> list[Path]:
    return [file for path in paths for file in _files_under(path, frozenset())]


def _files_under(path: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Without hidden files. A folder that cannot be read is listed too, so that it fails."""
    try:
        entries = sorted(path.iterdir())
    except OSError:
        yield path
        return
    if path.resolve() not in above:
        for entry in entries:
            if not entry.name.startswith("."):
                yield from _files_under(entry, above | {path.resolve()})


def printable(text: object) -> str:
    """Text from a file or its name must not steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))
