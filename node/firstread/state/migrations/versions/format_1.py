"""Format 1."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "deliveries",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("image_id", sa.Text(), nullable=False),
        sa.Column("destination", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("object_uid", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("error", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("finished_at", sa.Double()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(op.f("ix_deliveries_image_id"), "deliveries", ["image_id"])
    op.create_index(op.f("ix_deliveries_object_uid"), "deliveries", ["object_uid"])
    op.create_index("ix_deliveries_state", "deliveries", ["state", "destination"])
    op.create_table(
        "facts",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("value", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "images",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("location", sa.Text()),
        sa.Column("purpose", sa.Text(), nullable=False),
        sa.Column("received_at", sa.Double(), nullable=False),
        sa.Column("calling_ae", sa.Text(), nullable=False),
        sa.Column("called_ae", sa.Text(), nullable=False),
        sa.Column("study_key", sa.Text()),
        sa.Column("series_uid", sa.Text()),
        sa.Column("sop_uid", sa.Text()),
        sa.Column("modality", sa.Text()),
        sa.Column("digest", sa.Text()),
        sa.Column("finished_at", sa.Double()),
        sa.Column("status", sa.Text()),
        sa.Column("ours", sa.Boolean()),
        sa.Column("cause", sa.Text()),
        sa.Column("reason", sa.Text()),
        sa.Column("score", sa.Double()),
        sa.Column("threshold", sa.Double()),
        sa.Column("model", sa.Text()),
        sa.Column("device", sa.Text()),
        sa.Column("rule", sa.Text()),
        sa.Column("notes", sa.JSON()),
        sa.Column("shadow", sa.Boolean()),
        sa.Column("superseded", sa.Boolean()),
        sa.Column("report_uid", sa.Text()),
        sa.Column("pipeline", sa.Text()),
        sa.Column("is_series", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(op.f("ix_images_location"), "images", ["location"])
    op.create_index(op.f("ix_images_received_at"), "images", ["received_at"])
    op.create_index("ix_images_status", "images", ["status", "received_at"])
    op.create_index("ix_images_object", "images", ["study_key", "sop_uid"])
    op.create_table(
        "reports",
        sa.Column("uid", sa.Text(), nullable=False),
        sa.Column("study_key", sa.Text(), nullable=False),
        sa.Column("series_uid", sa.Text(), nullable=False),
        sa.Column("sop_uid", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("basis", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("score", sa.Double()),
        sa.Column("report", sa.LargeBinary(), nullable=False),
        sa.Column("companion", sa.LargeBinary()),
        sa.PrimaryKeyConstraint("uid"),
    )
    op.create_index(op.f("ix_reports_study_key"), "reports", ["study_key"])
    op.create_table(
        "studies",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("study_uid", sa.Text(), nullable=False),
        sa.Column("patient_id", sa.Text(), nullable=False),
        sa.Column("patient_id_issuer", sa.Text(), nullable=False),
        sa.Column("patient_name", sa.Text(), nullable=False),
        sa.Column("birth_date", sa.Text(), nullable=False),
        sa.Column("sex", sa.Text(), nullable=False),
        sa.Column("accession", sa.Text(), nullable=False),
        sa.Column("description", sa.Text(), nullable=False),
        sa.Column("order_priority", sa.Text(), nullable=False),
        sa.Column("search", sa.Text(), nullable=False),
        sa.Column("priority", sa.Text(), nullable=False),
        sa.Column("score", sa.Double()),
        sa.Column("listing", sa.Text(), nullable=False),
        sa.Column("arrived_at", sa.Double(), nullable=False),
        sa.Column("read_at", sa.Double()),
        sa.Column("pipeline", sa.Text()),
        sa.Column("positive", sa.Boolean()),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index(op.f("ix_studies_accession"), "studies", ["accession"])
    op.create_index(op.f("ix_studies_study_uid"), "studies", ["study_uid"])
    op.create_index(
        "ix_studies_worklist",
        "studies",
        ["listing", "read_at", "priority", "order_priority", "arrived_at", "search", "key"],
    )
    op.create_table(
        "thumbnails",
        sa.Column("image_id", sa.Text(), nullable=False),
        sa.Column("jpeg", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("image_id"),
    )
    op.create_table(
        "workers",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("device", sa.Text(), nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
