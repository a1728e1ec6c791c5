"""What the engine says of an image, and what follows from that for its study."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

NOT_FOR_DIAGNOSIS = (
    "For triage only, not for diagnosis. A radiologist must read every image, whatever this says."
)


class Status(StrEnum):
    FLAGGED = "flagged"
    NOT_FLAGGED = "not_flagged"
    SKIPPED = "skipped"
    FAILED = "failed"

    @property
    def scored(self) -> bool:
        return self in (Status.FLAGGED, Status.NOT_FLAGGED)


class Priority(StrEnum):
    HIGH = "HIGH"
    NOT_ANALYSED = "NOT_ANALYSED"
    ROUTINE = "ROUTINE"


@dataclass(frozen=True)
class Refusal:
    cause: str
    """One of a few fixed phrases, fit for logs and metrics."""
    reason: str
    """Names the tag and its value."""
    ours: bool = False
    """It is a chest radiograph, whatever the header says of the body part."""


@dataclass(frozen=True)
class Verdict:
    """A gate's answer."""

    refusal: Refusal | None
    names_our_anatomy: bool = False
    if_ours: Refusal | None = None
    """A refusal that waits for the picture, which tells whether the study gets a priority."""


@dataclass(frozen=True)
class Result:
    status: Status
    reason: str
    cause: str = ""
    ours: bool = False
    """A chest radiograph, or possibly one, so that it counts towards its study's priority."""
    score: float | None = None
    threshold: float | None = None
    model: str | None = None
    device: str | None = None
    rule: str | None = None
    notes: tuple[str, ...] = ()

    def sentences(self) -> list[str]:
        """The result for a person to read, with the verdict first."""
        if self.score is None or self.threshold is None:
            return [f"Not analysed: {self.reason}.", NOT_FOR_DIAGNOSIS]
        flagged = self.status is Status.FLAGGED
        return [
            "FLAGGED for suspected pneumonia. Read this study first."
            if flagged
            else "Not flagged for pneumonia. Other findings were not looked for.",
            f"Score {self.score:.2%}, threshold {self.threshold:.2%}.",
            *self.notes,
            f"Model {self.model}, run on {self.device}.",
            NOT_FOR_DIAGNOSIS,
        ]


def study_priority(statuses: Iterable[Status]) -> Priority | None:
    """From the statuses of a study's chest radiographs, in any order."""
    found = set(statuses)
    if not found:
        return None
    if Status.FLAGGED in found:
        return Priority.HIGH
    if Status.FAILED in found or Status.NOT_FLAGGED not in found:
        return Priority.NOT_ANALYSED
    return Priority.ROUTINE
