"""The job that takes one image from waiting to a recorded result."""

import datetime
import logging
import time
from dataclasses import asdict, replace
from typing import Any

import cv2
import sqlalchemy as sa

from firstread.config.rules import Outcome
from firstread.config.settings import Settings
from firstread.dicom.report import Report
from firstread.engine.engine import Analysis
from firstread.engine.reading import Reading
from firstread.engine.result import Result, Status
from firstread.engine.sources import Origin
from firstread.errors import GoneError
from firstread.imaging.picture import Picture, resize, to_bytes
from firstread.node import routing
from firstread.node.context import Context
from firstread.node.delivery import Courier
from firstread.node.patience import PASSING, patiently
from firstread.state.database import Row, put, storable
from firstread.state.studies import forget_images, study_of, update_study
from firstread.state.tables import images, reports, thumbnails

log = logging.getLogger(__name__)

_SAME_PICTURE_TOLERANCE = 0.02
_THUMBNAIL_SIDE = 160
_IMAGE = sa.select(images).where(images.c.id == sa.bindparam("image"))
_UPDATE = images.update().where(images.c.id == sa.bindparam("image"))
_SAME_OBJECT = (images.c.study_key == sa.bindparam("key")) & (
    images.c.sop_uid == sa.bindparam("uid")
)
_OTHER_COPIES = sa.select(images.c.id, images.c.status, images.c.received_at).where(
    _SAME_OBJECT, ~images.c.superseded, images.c.id != sa.bindparam("image")
)
_LATEST_REPORT = (
    sa.select(reports.c.uid, reports.c.basis, reports.c.status, reports.c.score)
    .where(reports.c.study_key == sa.bindparam("key"), reports.c.sop_uid == sa.bindparam("uid"))
    .order_by(reports.c.created_at.desc())
    .limit(1)
)


def analyse(context: Context, courier: Courier, image_id: str) -> None:
    try:
        patiently(f"Analysing {image_id}", lambda: _analyse(context, image_id))
    except GoneError:
        with context.database.writing() as connection:
            forget_images(connection, images.c.id == image_id)
    else:
        courier.publish(image_id)


def _analyse(context: Context, image_id: str) -> None:
    with context.database.reading() as connection:
        image = connection.execute(_IMAGE, {"image": image_id}).first()
    if image is None or image.finished_at is not None:
        return
    engine = context.engine
    origin = Origin(
        image.calling_ae, image.called_ae, datetime.date.fromtimestamp(image.received_at)
    )
    try:
        analysis = engine.analyse(context.door.source(image.location), origin)
        _record(context, engine.settings, image, analysis)
    except (GoneError, *PASSING):
        raise
    except Exception as error:  # A fault of ours must end in a visible reason too.
        log.exception("Analysing %s", image_id)
        reading = Reading().failed("internal error", f"internal error: {type(error).__name__}")
        assert reading.result is not None
        _record(context, engine.settings, image, Analysis(reading.result, reading))


def _record(context: Context, settings: Settings, image: Row, analysis: Analysis) -> None:
    result, identity = analysis.result, analysis.reading.identity
    key = image.study_key or (identity.study_key if identity and identity.study_uid else image.id)
    values: dict[str, Any] = asdict(result) | {
        "image": image.id,
        "reason": storable(result.reason, 1000),
        "study_key": key,
        "sop_uid": storable(identity.sop_uid if identity else "") or image.sop_uid or image.id,
        "modality": storable(identity.modality, 16) if identity else image.modality,
        "digest": context.door.digest(image.location) if settings.destinations else None,
        "shadow": settings.shadow,
    }
    report = None if settings.shadow else analysis.report
    documents = _documents(report, settings) if report else {}
    jpeg = _thumbnail(analysis.picture) if analysis.picture is not None and result.ours else None
    same = {"key": key, "uid": values["sop_uid"], "image": image.id}
    with context.database.writing(key) as connection:
        current = connection.execute(_IMAGE, same).first()
        if current is None or current.finished_at is not None:
            return
        if report:
            values["report_uid"] = _keep_report(connection, report, documents, same, settings)
        values["superseded"] = _supersede(connection, image, result, same)
        connection.execute(_UPDATE, values | {"finished_at": time.time()})
        if jpeg:
            put(connection, thumbnails, image_id=image.id, jpeg=jpeg)
        before = study_of(connection, key)
        priority = update_study(connection, key, identity if result.ours else None)
        outcome = Outcome(
            result.status, priority, result.score, image.calling_ae, values["modality"] or ""
        )
        finished = connection.execute(_IMAGE, same).one()
        changed = priority != (before.priority if before else None)
        queues = routing.plan(connection, context, settings, finished, outcome, changed)
    context.runner.wake(queues)
    context.metrics.observe(result, time.time() - image.received_at, image.purpose)
    log.debug(
        "Image %s: %s %s (%s)", image.id, result.status, result.cause or result.score, result.device
    )


def _supersede(connection: sa.Connection, image: Row, result: Result, same: dict[str, str]) -> bool:
    """Of several copies of an object, one counts: the newest, or else the one that was scored."""
    others = connection.execute(_OTHER_COPIES, same).all()
    rank = result.status.scored, image.received_at
    if any((Status(other.status).scored, other.received_at) > rank for other in others):
        return True
    for other in others:
        connection.execute(_UPDATE, {"image": other.id, "superseded": True})
    return False


def _keep_report(
    connection: sa.Connection,
    report: Report,
    documents: dict[str, bytes | None],
    same: dict[str, str],
    settings: Settings,
) -> str:
    """The same image gets the same report, in any encoding. Another result replaces it."""
    result = report.result
    earlier = connection.execute(_LATEST_REPORT, same).first()
    if earlier:
        close = abs(earlier.score - result.score) <= _SAME_PICTURE_TOLERANCE
        if close and (earlier.basis, earlier.status) == (report.basis, result.status):
            return str(earlier.uid)
        report = replace(report, replaces=earlier.uid)
        documents = _documents(report, settings)
    facts = {"basis": report.basis, "status": result.status, "score": result.score}
    where = {"study_key": same["key"], "sop_uid": same["uid"], "created_at": time.time()}
    put(connection, reports, uid=report.uid, **facts, **where, **documents)
    return report.uid


def _documents(report: Report, settings: Settings) -> dict[str, bytes | None]:
    companion = report.encode_companion() if settings.text_report else None
    return {"report": report.encode(), "companion": companion}


def _thumbnail(picture: Picture) -> bytes:
    small = to_bytes(resize(picture, _THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    return cv2.imencode(".jpg", small, (cv2.IMWRITE_JPEG_QUALITY, 80))[1].tobytes()
