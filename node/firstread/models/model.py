"""A model that is ready to run: checked against its card, and placed on its device."""

import hashlib
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from firstread.errors import ModelError
from firstread.imaging.picture import Picture, resize
from firstread.models.card import Card
from firstread.models.cuda import cuda_run
from firstread.models.sessions import Array, cpu_session, plain_run, require_cuda

if TYPE_CHECKING:
    from firstread.config.settings import Device

log = logging.getLogger(__name__)


class Model:
    def __init__(self, card_file: Path, device: "Device") -> None:
        self.card = Card.read(card_file)
        self.name = f"{self.card.name}@{self.card.version}"
        self.device = "cpu"
        self.why_not_cuda = ""
        self.lost_cuda = False
        content = _verified(card_file.parent / self.card.file, self.card.sha256)
        try:
            session = cpu_session(content)
            self._run = self._on_cpu = plain_run(session)
            self._require_fit(session.get_inputs())
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise ModelError(f"{card_file} does not fit its model: {error}") from error
        if device != "cpu":
            any_batch = not isinstance(session.get_inputs()[0].shape[0], int)
            self._move_to_cuda(content, any_batch, required=device == "cuda")

    def score(self, picture: Picture) -> float:
        return float(self.predict(picture)[self.card.output.index or 0])

    def predict(self, picture: Picture) -> Array:
        """The probabilities for one prepared picture."""
        run = self._run
        try:
            return np.asarray(self._probabilities(run(self._as_input(picture)))[0])
        except Exception as error:
            if run is self._on_cpu:
                raise ModelError(f"the model {self.name} failed: {error}") from error
            # A CUDA fault lasts until the process ends, and a patient's result cannot wait.
            self._run, self.device, self.lost_cuda = self._on_cpu, "cpu", True
            self.why_not_cuda = (
                f"CUDA failed while running, and a restart will try it again: {error}"
            )
            log.error("%s now runs on the CPU. %s", self.name, self.why_not_cuda)
            return self.predict(picture)

    def _as_input(self, picture: Picture) -> Array:
        wanted = self.card.input
        grey = resize(picture, wanted.height, wanted.width)
        if wanted.standardise:
            grey = (grey - grey.mean()) / (grey.std() + 1e-6)
        channels = np.repeat(grey[..., None], wanted.channels, axis=2)
        values = (channels * wanted.scale - wanted.mean) / wanted.deviation
        ordered = values.transpose(2, 0, 1) if wanted.layout == "NCHW" else values
        return np.ascontiguousarray(ordered[None], np.float32)

    def _probabilities(self, outputs: Array) -> Array:
        values = outputs.reshape(len(outputs), -1)
        if self.card.output.activation == "sigmoid":
            values = (1 + np.tanh(values / 2)) / 2
        elif self.card.output.activation == "softmax":
            values = np.exp(values - values.max(axis=1, keepdims=True))
            values /= values.sum(axis=1, keepdims=True)
        if not ((values >= 0) & (values <= 1.001)).all():
            raise ModelError("its output is no probability; is output.activation right?")
        return values

    def _require_fit(self, inputs: list[Any]) -> None:
        example = self._as_input(_probes(1)[0])
        declared = inputs[0].shape
        fits = len(declared) == 4 and all(
            size == wanted or not isinstance(size, int)
            for size, wanted in zip(declared, example.shape, strict=True)
        )
        if len(inputs) != 1 or not fits:
            shapes = " and ".join(str(each.shape) for each in inputs)
            raise ModelError(f"input gives {list(example.shape)}, but the model takes {shapes}")
        count, output = self._probabilities(self._run(example)).shape[1], self.card.output
        needs_index = count > 1 and self.card.task == "pneumonia"
        if (output.index is None and needs_index) or (output.index or 0) >= count:
            raise ModelError(
                f"output.index is {output.index}, but the model gives {count} value(s)"
            )
        if output.activation == "softmax" and count == 1:
            raise ModelError("output.activation is softmax, but the model gives a single value")

    def _move_to_cuda(self, content: bytes, any_batch: bool, required: bool) -> None:
        try:
            require_cuda()
            probes = np.concatenate([self._as_input(picture) for picture in _probes(5)])
            expected = np.concatenate([self._probabilities(self._run(p[None])) for p in probes])
            self._run = cuda_run(content, probes, expected, self._probabilities, any_batch)
            self.device = "cuda"
        except ModelError as error:
            if required:
                raise ModelError(f'device is "cuda", but {error}') from error
            self.why_not_cuda = str(error)


def _verified(file: Path, sha256: str) -> bytes:
    try:
        content = file.read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read the model {file}: {error.strerror}") from error
    if hashlib.sha256(content).hexdigest() != sha256:
        raise ModelError(f"{file} does not match the checksum (sha256) in its card")
    return content


def _probes(count: int) -> list[Picture]:
    """Smooth random pictures, each at another scale."""
    chance = np.random.default_rng(0)
    return [resize(chance.random((4 << n, 4 << n), np.float32), 224, 224) for n in range(count)]
