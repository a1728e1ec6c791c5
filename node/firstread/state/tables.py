"""The records. Times are seconds since 1970. A change here needs a migration."""

from enum import StrEnum

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)


class Purpose(StrEnum):
    LIVE = "live"
    BACKFILL = "backfill"
    BACKFILL_AND_NOTIFY = "backfill_and_notify"


class Listing(StrEnum):
    """Which view of the worklist shows a study."""

    LIVE = "live"
    BACKFILL = "backfill"
    SHADOW = "shadow"


class Kind(StrEnum):
    IMAGE = "image"
    REPORT = "report"
    COMPANION = "companion"
    MESSAGE = "message"
    RESULT = "result"
    """The report and the study's priority, for the door that the image came through."""


class DeliveryState(StrEnum):
    WAITING = "waiting"
    SENT = "sent"
    REPEAT = "repeat"
    """Not sent, because the destination already had the very same object from us."""
    FAILED = "failed"


metadata = MetaData()

facts = Table(
    "facts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", JSON, nullable=False),
)

# One row for each time that an object arrived, and for each analysis of a series.
# `status` is null while it waits.
images = Table(
    "images",
    metadata,
    Column("id", Text, primary_key=True),
    Column("location", Text, index=True),
    Column("purpose", Text, nullable=False),
    Column("received_at", Double, nullable=False, index=True),
    Column("calling_ae", Text, nullable=False),
    Column("called_ae", Text, nullable=False),
    Column("study_key", Text),
    Column("series_uid", Text),
    Column("sop_uid", Text),
    Column("modality", Text),
    Column("digest", Text),
    Column("finished_at", Double),
    Column("status", Text),
    Column("ours", Boolean),
    Column("cause", Text),
    Column("reason", Text),
    Column("score", Double),
    Column("threshold", Double),
    Column("model", Text),
    Column("device", Text),
    Column("rule", Text),
    Column("notes", JSON),
    Column("shadow", Boolean),
    Column("superseded", Boolean),
    Column("report_uid", Text),
    Column("pipeline", Text),
    Column("is_series", Boolean, nullable=False, default=False),
    Index("ix_images_object", "study_key", "sop_uid"),
    Index("ix_images_status", "status", "received_at"),
)

# Only studies that have a priority.
studies = Table(
    "studies",
    metadata,
    Column("key", Text, primary_key=True),
    Column("study_uid", Text, nullable=False, index=True),
    Column("patient_id", Text, nullable=False),
    Column("patient_id_issuer", Text, nullable=False),
    Column("patient_name", Text, nullable=False),
    Column("birth_date", Text, nullable=False),
    Column("sex", Text, nullable=False),
    Column("accession", Text, nullable=False, index=True),
    Column("description", Text, nullable=False),
    Column("order_priority", Text, nullable=False),
    Column("search", Text, nullable=False),
    Column("priority", Text, nullable=False),
    Column("score", Double),
    Column("listing", Text, nullable=False),
    Column("arrived_at", Double, nullable=False),
    Column("read_at", Double),
    Column("pipeline", Text),
    Column("positive", Boolean),
    Index(
        "ix_studies_worklist",
        "listing",
        "read_at",
        "priority",
        "order_priority",
        "arrived_at",
        "search",
        "key",
    ),
)

reports = Table(
    "reports",
    metadata,
    Column("uid", Text, primary_key=True),
    Column("study_key", Text, nullable=False, index=True),
    Column("series_uid", Text, nullable=False),
    Column("sop_uid", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("basis", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("score", Double),
    Column("report", LargeBinary, nullable=False),
    Column("companion", LargeBinary),
)

thumbnails = Table(
    "thumbnails",
    metadata,
    Column("image_id", Text, primary_key=True),
    Column("jpeg", LargeBinary, nullable=False),
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("id", Text, primary_key=True),
    Column("image_id", Text, nullable=False, index=True),
    Column("destination", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("object_uid", Text, nullable=False, index=True),
    Column("state", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("error", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("finished_at", Double),
    Index("ix_deliveries_state", "state", "destination"),
)

workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("host", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("device", Text, nullable=False),
    Column("seen_at", Double, nullable=False),
)
