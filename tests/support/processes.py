"""Starting real programs on loopback, and waiting for things."""

import os
import random
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

FIRSTREAD = [sys.executable, "-m", "firstread"]
_PATIENCE = float(os.environ.get("FIRSTREAD_TEST_PATIENCE", 90))
_PORTS_A_PROCESS = 200
_next_port = 12000 + _PORTS_A_PROCESS * random.SystemRandom().randrange(95)


def program(name):
    """A system program. pynetdicom puts its own `storescu` and so on beside Python: not those."""
    folders = [each for each in os.environ["PATH"].split(":") if not Path(each, "python").exists()]
    folders += ["/usr/bin", "/usr/sbin", *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    return require(shutil.which(name, path=":".join(folders)), name)


def require(found, what):
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{what} is not installed")
    return found


def free_port():
    """Below the range that the system gives to clients, which could take it while we restart."""
    global _next_port
    while True:
        _next_port += 1
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", _next_port))
            except OSError:
                continue
        return _next_port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for(condition, seconds=_PATIENCE, describe=lambda: ""):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s\n{describe()}"
        time.sleep(0.03)
    return value


def run(*command, check=True, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, errors="replace", **options
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def firstread(*arguments, **options):
    done = run(*FIRSTREAD, *arguments, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Service:
    """A program that can be stopped and started again. Subclasses say when it is ready."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self.command, self.options = [], {}
        self.process = None

    def ready(self):
        raise NotImplementedError

    def start(self, wait=True):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                list(map(str, self.command)),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                **self.options,
            )
        if wait:
            self.until(lambda: self.process.poll() is not None or self.ready())
            assert self.process.poll() is None, self.log
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def terminate(self):
        self.process.terminate()
        return self.process.wait(60)

    def until(self, condition, seconds=_PATIENCE):
        def holds():
            assert "Traceback" not in self.log, self.log[-4000:]
            return condition()

        return wait_for(holds, seconds, lambda: self.log[-4000:])

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
