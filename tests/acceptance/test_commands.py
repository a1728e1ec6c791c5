"""`score`, `explain`, `check` and `demo`."""

import json
import os
import pty
import subprocess

import cv2
import pydicom
import pytest

from tests.support.images import RULES, chest, cleared, ct_slice, encoded, flagged, is_report, save
from tests.support.processes import FIRSTREAD, firstread, program


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "firstread.toml").write_text(RULES)
    images = tmp_path / "images"
    (images / "inner").mkdir(parents=True)
    (images / "inner/loop").symlink_to(images)
    (images / "a notes.txt").write_text("not an image")
    (images / "b cut.dcm").write_bytes(encoded(chest())[:9000])
    (images / ".DS_Store").touch()
    save(flagged(), images, "c \x1b[2J.dcm")
    save(ct_slice(), images, "d")
    save(cleared(), images / "inner", "e.dcm")
    return tmp_path


def test_score_as_json_with_reports(folder):
    done = firstread(
        "score", "images", "missing.dcm", "--json", "--reports", "out", cwd=folder, check=False
    )
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [line["status"] for line in lines] == [
        "failed",
        "failed",
        "flagged",
        "skipped",
        "not_flagged",
        "failed",
    ]
    assert [line["score"] is None for line in lines] == [True, True, False, True, False, True]
    for line, says in zip(
        lines,
        (
            "not a DICOM file",
            "cut short",
            "threshold",
            "Modality is 'CT'",
            "threshold",
            "No such file",
        ),
        strict=True,
    ):
        assert says in line["reason"] and line["device"] in ("cpu", "cuda")
    assert [is_report(pydicom.dcmread(file)) for file in (folder / "out").glob("*.dcm")] == [
        True,
        True,
    ]
    assert (done.returncode, done.stderr) == (1, "")


def test_score_as_a_table_with_a_bar_on_a_terminal(folder):
    ours, theirs = pty.openpty()
    done = subprocess.run(
        [*FIRSTREAD, "score", "images"],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=theirs,
        text=True,
        env=os.environ | {"TERM": "xterm"},
    )
    assert "Scoring" in os.read(ours, 65536).decode(errors="replace")
    assert [line[:12].strip() for line in done.stdout.splitlines()] == [
        "STATUS",
        "failed",
        "failed",
        "flagged",
        "skipped",
        "not flagged",
    ]
    assert "\x1b" not in done.stdout


def test_explain(folder):
    lines = firstread("explain", "images/inner/e.dcm", "--preview", "seen.png", cwd=folder).stdout
    for says in (
        "BodyPartExamined",
        "rule 'always flag' does not match: StationName is 'CLEAR', not 'FLAG'",
        "rule 'never flag' matches",
        "picture check: a frontal chest",
        "ROUTINE",
    ):
        assert says in lines
    assert cv2.imread(str(folder / "seen.png"), 0).std() > 30
    assert "skipped: Modality is 'CT'" in firstread("explain", "images/d", cwd=folder).stdout


def test_check(folder):
    assert "device cpu" in firstread("check", "--device", "cpu", cwd=folder).stdout
    (folder / "firstread.toml").write_text("[limits]\nmegapixel = 1")
    done = firstread("check", cwd=folder, check=False)
    assert done.returncode == 2 and "limits: unknown name 'megapixel'" in done.stderr


def test_demo_with_orthanc():
    program("Orthanc")
    shown = firstread("demo").stdout
    for says in (
        "Starting Orthanc with the plugin",
        "report    2.25.",
        "'EXTREMITY'",
        "ms from the end of C-STORE",
    ):
        assert says in shown


def test_demo_without_orthanc_on_a_users_folder(folder):
    shown = firstread("demo", "--standalone", folder / "images").stdout
    assert "Starting the standalone node" in shown
    assert shown.count("report    2.25.") == 2 and "not sent: no readable DICOM" in shown
