"""The Structured Report of one scored image, and its plain-text companion for viewers."""

import uuid
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydicom import uid

from firstread import __version__
from firstread.dicom import content as sr
from firstread.dicom.identity import Identity
from firstread.engine.result import NOT_FOR_DIAGNOSIS, Result, Status

MANUFACTURER = "FirstRead"
_NAMESPACE = uuid.UUID("6f0b6a0e-3f0b-4d0c-9c53-7d1a5b0f6c21")
_TYPE_2 = ("PatientName", "PatientID", "StudyID", "AccessionNumber", "ReferringPhysicianName")
_LONGEST_VALUE = 0xFFFE


def derived_uid(*parts: object) -> str:
    """A UID under 2.25 (PS3.5 B.2) that depends on `parts` alone."""
    return f"2.25.{uuid.uuid5(_NAMESPACE, repr(parts)).int}"


IMPLEMENTATION_UID = uid.UID(derived_uid("implementation"))
IMPLEMENTATION_NAME = f"FIRSTREAD_{__version__}"


def is_ours(modality: str, manufacturer: str) -> bool:
    return modality == "SR" and manufacturer == MANUFACTURER


def series_uid(report_uid: str) -> str:
    # A series for each report, since the Series Description states the result.
    return derived_uid("series", report_uid)


def companion_uid(report_uid: str) -> str:
    return derived_uid("companion", report_uid)


@dataclass(frozen=True)
class Report:
    image: Identity
    result: Result
    picture_digest: str
    replaces: str | None = None

    @property
    def basis(self) -> str:
        """Stands for all that decides the content, other than the picture."""
        image, result = self.image, self.result
        names = image.patient_name, image.patient_id, image.patient_id_issuer, image.accession
        ids = image.study_uid, image.series_uid, image.sop_uid
        return derived_uid(names, ids, result.model, result.threshold)

    @property
    def uid(self) -> str:
        return derived_uid(self.basis, self.picture_digest, self.result.status, self.replaces)

    def encode(self) -> bytes:
        """Comprehensive 3D SR, TID 1500."""
        flagged = self.result.status is Status.FLAGGED
        measurements = sr.container(sr.IMAGING_MEASUREMENTS, [self._measurement_group()])
        return self._document(
            uid.Comprehensive3DSRStorage,
            self.uid,
            self.replaces,
            SeriesNumber="9001",
            SeriesDescription=(
                "FirstRead HIGH priority: flagged for pneumonia"
                if flagged
                else "FirstRead: not flagged"
            ),
            ConceptNameCodeSequence=sr.coded(sr.IMAGING_MEASUREMENT_REPORT),
            ContentTemplateSequence=sr.template("1500"),
            ContentSequence=[*_CONTEXT, measurements],
            **({"RequestedProcedurePriority": "HIGH"} if flagged else {}),
        )

    def encode_companion(self) -> bytes:
        """Basic Text SR. Viewers such as OHIF show TID 1500 only where it has coordinates."""
        flagged = self.result.status is Status.FLAGGED
        headline, *details = self.result.sentences()
        return self._document(
            uid.BasicTextSRStorage,
            companion_uid(self.uid),
            self.replaces and companion_uid(self.replaces),
            SeriesNumber="9000",
            SeriesDescription=f"Triage summary: {'FLAGGED' if flagged else 'not flagged'}",
            ConceptNameCodeSequence=sr.coded(sr.TRIAGE_SUMMARY),
            ContentSequence=[
                sr.text_item("CONTAINS", sr.TRIAGE_RESULT, headline),
                *(sr.text_item("CONTAINS", sr.COMMENT, sentence) for sentence in details),
            ],
        )

    def _measurement_group(self) -> sr.Item:
        """TID 1501. It marks no location, as rules for triage software expect."""
        result = self.result
        verdict = sr.FLAGGED if result.status is Status.FLAGGED else sr.NOT_FLAGGED
        tracking_uid = derived_uid("tracking", self.uid)
        return sr.container(
            sr.MEASUREMENT_GROUP,
            [
                sr.text_item("HAS OBS CONTEXT", sr.TRACKING_IDENTIFIER, "Pneumonia triage"),
                sr.content("HAS OBS CONTEXT", "UIDREF", sr.TRACKING_UID, UID=tracking_uid),
                sr.code_item("CONTAINS", sr.FINDING, sr.PNEUMONIA),
                self._score(),
                sr.content("CONTAINS", "IMAGE", sr.SOURCE, ReferencedSOPSequence=self._image()),
                sr.code_item("CONTAINS", sr.TRIAGE_RESULT, verdict),
                *(
                    sr.text_item("CONTAINS", sr.COMMENT, text)
                    for text in (*result.notes, NOT_FOR_DIAGNOSIS)
                ),
            ],
            ContentTemplateSequence=sr.template("1501"),
        )

    def _score(self) -> sr.Item:
        """TID 300, with the algorithm's identification (TID 4019)."""
        result = self.result
        assert result.score is not None and result.model is not None
        name, version = result.model.split("@")
        algorithm = [
            (sr.ALGORITHM_NAME, f"FirstRead {name}"),
            (sr.ALGORITHM_VERSION, version),
            (sr.ALGORITHM_PARAMETERS, f"threshold={result.threshold}"),
            (sr.ALGORITHM_PARAMETERS, f"device={result.device}"),
        ]
        value = sr.item(
            MeasurementUnitsCodeSequence=sr.coded(sr.PERCENT),
            NumericValue=f"{100 * result.score:.2f}",
        )
        return sr.content(
            "CONTAINS",
            "NUM",
            sr.CERTAINTY,
            MeasuredValueSequence=[value],
            ContentSequence=[sr.text_item("HAS CONCEPT MOD", *each) for each in algorithm],
        )

    def _image(self) -> list[sr.Item]:
        return _reference(self.image.sop_class, self.image.sop_uid)

    def _in_study(self, series: str, instances: list[sr.Item]) -> list[sr.Item]:
        in_series = sr.item(SeriesInstanceUID=series, ReferencedSOPSequence=instances)
        return [
            sr.item(StudyInstanceUID=self.image.study_uid, ReferencedSeriesSequence=[in_series])
        ]

    def _document(self, sop_class: str, sop_uid: str, replaces: str | None, **own: Any) -> bytes:
        image, now = self.image, datetime.now()
        exact = {name: value[:_LONGEST_VALUE] for name, value in image.exact.items() if value}
        if replaces:
            earlier = self._in_study(series_uid(replaces), _reference(sop_class, replaces))
            own["PredecessorDocumentsSequence"] = earlier
        document = sr.encode(
            **(dict.fromkeys(_TYPE_2, b"") | exact | {"StudyInstanceUID": image.study_uid}),
            **_CONSTANT,
            **own,
            PatientBirthDate=image.birth_date,
            PatientSex=image.sex,
            StudyDate=image.study_date,
            StudyTime=image.study_time,
            SOPClassUID=sop_class,
            SOPInstanceUID=sop_uid,
            SeriesInstanceUID=series_uid(sop_uid),
            **dict.fromkeys(("SeriesDate", "ContentDate"), f"{now:%Y%m%d}"),
            **dict.fromkeys(("SeriesTime", "ContentTime"), f"{now:%H%M%S}"),
            CurrentRequestedProcedureEvidenceSequence=self._in_study(
                image.series_uid, self._image()
            ),
        )
        return _file_header(sop_class, sop_uid) + document


def _reference(sop_class: str, sop_uid: str) -> list[sr.Item]:
    return [sr.item(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=sop_uid)]


def _file_header(sop_class: str, sop_uid: str) -> bytes:
    meta = sr.encode(
        FileMetaInformationVersion=b"\0\1",
        MediaStorageSOPClassUID=sop_class,
        MediaStorageSOPInstanceUID=sop_uid,
        TransferSyntaxUID=uid.ExplicitVRLittleEndian,
        ImplementationClassUID=IMPLEMENTATION_UID,
        ImplementationVersionName=IMPLEMENTATION_NAME,
    )
    length = sr.encode(FileMetaInformationGroupLength=len(meta).to_bytes(4, "little"))
    return bytes(128) + b"DICM" + length + meta


_CONTEXT = (
    sr.code_item("HAS CONCEPT MOD", sr.LANGUAGE, sr.ENGLISH),
    sr.code_item("HAS OBS CONTEXT", sr.OBSERVER_TYPE, sr.DEVICE),
    sr.content("HAS OBS CONTEXT", "UIDREF", sr.DEVICE_UID, UID=derived_uid("observer")),
    sr.text_item("HAS OBS CONTEXT", sr.DEVICE_NAME, MANUFACTURER),
    sr.code_item("HAS CONCEPT MOD", sr.PROCEDURE_REPORTED, sr.IMAGING_PROCEDURE),
)
_CONSTANT = {
    "Modality": "SR",
    "Manufacturer": MANUFACTURER,
    "ManufacturerModelName": MANUFACTURER,
    "SoftwareVersions": __version__,
    "InstanceNumber": "1",
    "ValueType": "CONTAINER",
    "ContinuityOfContent": "SEPARATE",
    "CompletionFlag": "COMPLETE",
    "VerificationFlag": "UNVERIFIED",
    "PreliminaryFlag": "PRELIMINARY",
    "ReferencedPerformedProcedureStepSequence": b"",
    "PerformedProcedureCodeSequence": b"",
    "CodingSchemeIdentificationSequence": [
        sr.item(CodingSchemeDesignator=sr.PRIVATE_SCHEME, CodingSchemeName="FirstRead")
    ],
}
