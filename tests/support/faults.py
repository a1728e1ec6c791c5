"""Faults that no real file is known to cause. Reader processes import this."""

import os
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
