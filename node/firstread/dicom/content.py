"""Content items of a Structured Report (PS3.3 C.17.3), and the codes that ours use."""

import struct
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from pydicom.datadict import dictionary_VR, keyword_dict
from pydicom.tag import ItemTag, Tag
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

PRIVATE_SCHEME = "99FIRSTREAD"


class Code(NamedTuple):
    value: str
    scheme: str
    meaning: str


def own(value: str, meaning: str) -> Code:
    return Code(value, PRIVATE_SCHEME, meaning)


IMAGING_MEASUREMENT_REPORT = Code("126000", "DCM", "Imaging Measurement Report")
LANGUAGE = Code("121049", "DCM", "Language of Content Item and Descendants")
ENGLISH = Code("en", "RFC5646", "English")
OBSERVER_TYPE = Code("121005", "DCM", "Observer Type")
DEVICE = Code("121007", "DCM", "Device")
DEVICE_UID = Code("121012", "DCM", "Device Observer UID")
DEVICE_NAME = Code("121013", "DCM", "Device Observer Name")
PROCEDURE_REPORTED = Code("121058", "DCM", "Procedure reported")
IMAGING_PROCEDURE = Code("363679005", "SCT", "Imaging procedure")
IMAGING_MEASUREMENTS = Code("126010", "DCM", "Imaging Measurements")
MEASUREMENT_GROUP = Code("125007", "DCM", "Measurement Group")
TRACKING_IDENTIFIER = Code("112039", "DCM", "Tracking Identifier")
TRACKING_UID = Code("112040", "DCM", "Tracking Unique Identifier")
FINDING = Code("121071", "DCM", "Finding")
CERTAINTY = Code("111012", "DCM", "Certainty of Finding")
PERCENT = Code("%", "UCUM", "Percent")
SOURCE = Code("260753009", "SCT", "Source")
ALGORITHM_NAME = Code("111001", "DCM", "Algorithm Name")
ALGORITHM_VERSION = Code("111003", "DCM", "Algorithm Version")
ALGORITHM_PARAMETERS = Code("111002", "DCM", "Algorithm Parameters")
COMMENT = Code("121106", "DCM", "Comment")
IMAGE_REGION = Code("111030", "DCM", "Image Region")
NO_UNITS = Code("1", "UCUM", "no units")
MILLIMETRE = Code("mm", "UCUM", "millimeter")
RATING = Code("{1:5}", "UCUM", "range: 1:5")
CANDIDATES = own("CANDIDATES", "Number of candidates")
TRIAGE_SUMMARY = own("SUMMARY", "FirstRead triage summary")
TRIAGE_RESULT = own("RESULT", "Triage result")
FLAGGED = own("FLAGGED", "Flagged")
NOT_FLAGGED = own("NOT_FLAGGED", "Not flagged")

Item = bytes
"""An encoded sequence item."""


def encode(**attributes: Any) -> bytes:
    """Explicit VR Little Endian (PS3.5 7.1.2). Through pydicom, a report takes ten times as long.

    A value is ASCII text, bytes that are written as they are, or a list of items.
    """
    parts = []
    for keyword in sorted(attributes, key=keyword_dict.__getitem__):
        value, (start, representation) = attributes[keyword], _element(keyword)
        if not isinstance(value, bytes):
            value = value.encode("ascii") if isinstance(value, str) else b"".join(value)
        value += (b"\0" if representation == "UI" else b" ") * (len(value) % 2)
        length = struct.pack(
            "<2xI" if representation in EXPLICIT_VR_LENGTH_32 else "<H", len(value)
        )
        parts += [start, length, value]
    return b"".join(parts)


@cache
def _element(keyword: str) -> tuple[bytes, str]:
    tag, representation = Tag(keyword), dictionary_VR(keyword)
    return struct.pack("<HH2s", tag.group, tag.element, representation.encode()), representation


def item(**attributes: Any) -> Item:
    encoded = encode(**attributes)
    return struct.pack("<HHI", ItemTag.group, ItemTag.element, len(encoded)) + encoded


@cache
def coded(code: Code) -> list[Item]:
    return [
        item(CodeValue=code.value, CodingSchemeDesignator=code.scheme, CodeMeaning=code.meaning)
    ]


def content(relationship: str, kind: str, name: Code, **value: Any) -> Item:
    return item(
        RelationshipType=relationship, ValueType=kind, ConceptNameCodeSequence=coded(name), **value
    )


def code_item(relationship: str, name: Code, value: Code) -> Item:
    return content(relationship, "CODE", name, ConceptCodeSequence=coded(value))


def text_item(relationship: str, name: Code, text: str) -> Item:
    return content(relationship, "TEXT", name, TextValue=text)


def number_item(name: Code, value: float, unit: Code, **more: Any) -> Item:
    measured = item(MeasurementUnitsCodeSequence=coded(unit), NumericValue=f"{value:.6g}")
    return content("CONTAINS", "NUM", name, MeasuredValueSequence=[measured], **more)


def references(instances: Iterable[tuple[str, str]]) -> list[Item]:
    return [
        item(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=sop_uid)
        for sop_class, sop_uid in instances
    ]


def container(name: Code, children: Iterable[Item], **more: Any) -> Item:
    return content(
        "CONTAINS",
        "CONTAINER",
        name,
        ContinuityOfContent="SEPARATE",
        ContentSequence=children,
        **more,
    )


@cache
def template(identifier: str) -> list[Item]:
    return [item(MappingResource="DCMR", TemplateIdentifier=identifier)]
