"""The pipelines that a rule or `--pipeline` can name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from firstread.chest import gate as chest
from firstread.dicom.header import Header
from firstread.engine.result import Refusal, Verdict

if TYPE_CHECKING:
    from firstread.chest.pipeline import ChestPipeline
    from firstread.config.settings import GateSettings, Settings


@dataclass(frozen=True)
class Pipeline:
    refuse_class: Callable[[str], Refusal | None]
    gate: Callable[[Header, "GateSettings"], Verdict]
    load: Callable[["Settings"], "ChestPipeline"]


def _load_chest(settings: "Settings") -> "ChestPipeline":
    from firstread.chest.pipeline import ChestPipeline  # Readers never load ONNX Runtime.

    return ChestPipeline(settings)


DEFAULT_PIPELINE = "chest-pneumonia"
PIPELINES = {DEFAULT_PIPELINE: Pipeline(chest.refuse_class, chest.gate, _load_chest)}


def refuse_class(sop_class: str) -> Refusal | None:
    """Why no pipeline has a use for this class, so that a door need not read the object."""
    refusals = [pipeline.refuse_class(sop_class) for pipeline in PIPELINES.values()]
    return refusals[0] if all(refusals) else None
