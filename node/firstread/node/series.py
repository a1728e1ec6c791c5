"""The job that waits until a series is quiet, and then analyses it as a whole."""

import time
from contextlib import ExitStack, closing
from pathlib import Path

import sqlalchemy as sa

from firstread.engine.engine import Analysis, Engine
from firstread.errors import GoneError
from firstread.node.context import Context
from firstread.node.jobs import SERIES_QUEUE, Job
from firstread.node.recording import guarded, origin_of, record, unfinished
from firstread.state.database import Row
from firstread.state.series import members_of
from firstread.state.studies import forget_images
from firstread.state.tables import images

_LOOK_AGAIN_SECONDS = 1


def analyse_series(context: Context, series_id: str) -> None:
    series, engine = unfinished(context, series_id), context.engine
    if series is None:
        return
    members = context.database.rows(members_of(series))
    if not members:
        raise GoneError("every image of the series has been deleted")
    wait = _time_until_quiet(context, series, members)
    if wait <= 0:
        analysis = guarded(series, lambda: _analyse(context, engine, series, members))
        if analysis is None or not record(context, engine.settings, series, analysis, members):
            wait = _LOOK_AGAIN_SECONDS
    if wait > 0:
        with context.database.writing() as connection:
            context.queue.add(connection, Job.SERIES, SERIES_QUEUE, series.id, delay=wait)


def _time_until_quiet(context: Context, series: Row, members: list[Row]) -> float:
    quiet = context.settings.series(series.pipeline).quiet_seconds
    left: float = max(member.finished_at or 0 for member in members) + quiet - time.time()
    # In a backlog, more of the series may have arrived and not yet been looked at.
    unread = sa.select(images.c.id).where(
        images.c.status.is_(None),
        images.c.location.is_not(None),
        images.c.received_at <= max(member.received_at for member in members) + quiet,
        images.c.study_key.is_(None) | (images.c.study_key == series.study_key),
    )
    return _LOOK_AGAIN_SECONDS if left <= 0 and context.database.row(unread) else left


def _analyse(context: Context, engine: Engine, series: Row, members: list[Row]) -> Analysis | None:
    """None if an image has just been deleted, so that the series must be looked at again."""
    limit, size = engine.settings.series(series.pipeline).series_megabytes << 20, 0
    files: list[Path] = []
    # Closing the child gives its memory back.
    with ExitStack() as stack, closing(engine):
        for member in members:
            if member.location is None:
                continue
            try:
                files.append(stack.enter_context(context.door.file(member.location)))
            except GoneError:
                with context.database.writing() as connection:
                    forget_images(connection, images.c.id == member.id)
                return None
            if (size := size + files[-1].stat().st_size) > limit:
                break
        lost = sum(member.location is None for member in members)
        return engine.analyse_series(files, origin_of(series), lost)
