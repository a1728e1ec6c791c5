"""Read an image in a reader process, score it, and say what came of it."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

from firstread.chest.pipeline import ChestPipeline, Scored
from firstread.config.settings import Settings
from firstread.dicom.report import Report
from firstread.engine.pipelines import DEFAULT_PIPELINE, PIPELINES
from firstread.engine.reading import Reading, Request, read_in_stages
from firstread.engine.result import Refusal, Result, Status
from firstread.engine.sources import Origin, Source
from firstread.errors import ModelError
from firstread.imaging.picture import Picture, to_bytes
from firstread.isolation.pool import ChildCrashedError, ChildTimedOutError, Pool

Item = TypeVar("Item")
Value = TypeVar("Value")

_TRIES = 3


@dataclass(frozen=True)
class Analysis:
    result: Result
    reading: Reading
    picture: Picture | None = None
    """What the model saw, or what the picture check refused."""

    @property
    def steps(self) -> list[str]:
        """The decisions on the way to the result, for `firstread explain`."""
        steps = list(self.reading.steps)
        if self.result.status.scored:
            steps.append("picture check: a frontal chest")
        return (
            steps if self.result.status.scored else [*steps, f"stopped here: {self.result.cause}"]
        )

    @property
    def report(self) -> Report | None:
        if not self.result.status.scored or self.picture is None or not self.reading.identity:
            return None
        digest = hashlib.sha256(to_bytes(self.picture[::4, ::4]).tobytes()).hexdigest()
        return Report(self.reading.identity, self.result, digest)


class Engine:
    """Any number of threads may call it at once."""

    def __init__(self, settings: Settings, readers: Pool, earlier: "Engine | None" = None):
        """It keeps an `earlier` engine's models, unless the settings name others."""
        self.settings = settings
        self.readers = readers
        self._choice = settings.model.card, settings.device
        self.pipelines: dict[str, ChestPipeline] = (
            earlier.pipelines
            if earlier and earlier._choice == self._choice
            else {name: pipeline.load(settings) for name, pipeline in PIPELINES.items()}
        )
        self.model = self.pipelines[DEFAULT_PIPELINE].model

    @property
    def threshold(self) -> float:
        return self.settings.model.threshold or self.model.card.threshold

    def analyse(self, source: Source, origin: Origin | None = None) -> Analysis:
        settings = self.settings
        request = Request(
            source,
            origin or Origin(),
            settings.rules,
            settings.gate,
            settings.limits,
            wants_digest=bool(settings.destinations),
        )
        analysis = self._judge(self._read(request))
        result = replace(analysis.result, device=self.model.device, rule=analysis.reading.rule.name)
        return replace(analysis, result=result)

    def map(self, work: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
        """Results in order, with enough threads that scoring overlaps with decoding."""
        with ThreadPoolExecutor(self.readers.count + 1) as threads:
            started: deque[Future[Value]] = deque()
            for item in items:
                started.append(threads.submit(work, item))
                if len(started) > 4 * self.readers.count:
                    yield started.popleft().result()
            yield from (each.result() for each in started)

    def _read(self, request: Request) -> Reading:
        seconds, megabytes = request.limits.decode_seconds, request.limits.memory_megabytes
        reading = Reading()
        # A child's death may be no fault of the image's, so it gets a few tries.
        for _ in range(_TRIES):
            try:
                for stage in self.readers.stream(
                    read_in_stages, request, seconds=seconds, megabytes=megabytes
                ):
                    reading = stage
                return reading
            except ChildTimedOutError as error:
                return reading.failed("timeout", f"decoding was stopped: {error}")
            except ChildCrashedError as error:
                how = str(error)
        return reading.failed("crash", f"the decoder crashed {_TRIES} times ({how})")

    def _judge(self, reading: Reading) -> Analysis:
        picture = reading.picture
        if picture is not None:
            pipeline = self.pipelines[reading.rule.pipeline]
            try:
                outcome = pipeline.analyse(picture)
            except ModelError as error:
                reading = reading.failed("model", str(error))
            else:
                if reading.if_ours and not isinstance(outcome, Refusal):
                    outcome = replace(reading.if_ours, ours=True)
                if not isinstance(outcome, Refusal):
                    return Analysis(self._result(outcome, reading), reading, outcome.picture)
                reading = reading.skipped(outcome)
        assert reading.result is not None
        return Analysis(reading.result, reading, picture)

    def _result(self, scored: Scored, reading: Reading) -> Result:
        # Rounded first, so that the figures that people see agree with the verdict.
        score = round(scored.score, 4)
        threshold = max(round(reading.rule.threshold or self.threshold, 4), 0.0001)
        flagged = score >= threshold
        return Result(
            Status.FLAGGED if flagged else Status.NOT_FLAGGED,
            f"score {score:.4f} {'reaches' if flagged else 'is below'} the threshold {threshold}",
            ours=True,
            score=score,
            threshold=threshold,
            model=self.pipelines[reading.rule.pipeline].model.name,
            notes=reading.notes + scored.notes,
        )
