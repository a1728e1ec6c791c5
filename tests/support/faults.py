"""Faults that no real file is known to cause. Reader processes import this."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Misbehaving:
    """A source whose bytes do to the reader what a faulty codec would."""

    signal_number: int
    tries: Path

    def read(self, size_limit):
        source = self

        class Data(bytes):
            def __getitem__(self, _):
                with source.tries.open("a") as file:
                    file.write("x")
                os.kill(os.getpid(), source.signal_number)

        return Data(), 1


@dataclass(frozen=True)
class Unlucky:
    """A sound image, whose first five readers are killed before they have it."""

    data: bytes
    tries: Path

    def read(self, size_limit):
        with self.tries.open("a") as file:
            file.write("x")
        if len(self.tries.read_text()) <= 5:
            os.kill(os.getpid(), signal.SIGKILL)
        return self.data, len(self.data)
