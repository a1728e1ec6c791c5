"""Read a labels file: our own columns, NIH's Data_Entry_2017.csv, or RSNA's label files."""

import contextlib
import csv
import io
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from firstread.errors import LabelsError
from firstread.labels.example import Box, Example

Row = dict[str, str]

_YES = {"1", "yes", "y", "true", "positive", "pos", "pneumonia"}
_NO = {"0", "no", "n", "false", "negative", "neg", "normal"}
_SPLITS = {"": "", "train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation"), "validation")
_UNKNOWN = {"", "na", "n/a", "nan", "null", "none", "unknown", "-", "?"}
_READER_COLUMN = re.compile(r"label|(label|reader)_?\d+|reader_\w+")
_IMAGE_SUFFIXES = {".dcm", ".png", ".jpg", ".jpeg"}
_RSNA_IMAGE_SIDE = 1024


def read_labels(
    file: Path, images: Path | None = None, scores_suffice: bool = False
) -> list[Example]:
    """Read every row, and make sure that each image exists, before any long work starts."""
    finder = _ImageFinder(images or file.parent)
    examples: dict[Path, Example] = {}
    missing = []
    for line, row in _rows(file):
        try:
            row = _in_our_columns(row)
            if scores_suffice and {"score", "model"} <= row.keys():
                path = Path(row["path"])
                examples[path] = _merged(examples.get(path), _recorded(_example(path, row), row))
            elif (found := finder.find(row["path"])) is None:
                missing.append(f"line {line}: {row['path']!r}")
            else:
                examples[found] = _merged(examples.get(found), _example(found, row))
        except ValueError as error:
            raise LabelsError(f"{file}, line {line}: {error}") from error
    if missing:
        raise LabelsError(
            f"{file}: {len(missing)} image(s) not found under {finder.root} "
            f"(--images names another folder): {', '.join(missing[:5])}"
        )
    if not examples:
        raise LabelsError(f"{file} has no rows below its header")
    return list(examples.values())


def _rows(file: Path) -> Iterator[tuple[int, Row]]:
    try:
        lines = list(io.StringIO(file.read_text(encoding="utf-8-sig")))
    except UnicodeDecodeError as error:
        raise LabelsError(f"{file} is not UTF-8 text; save it as 'CSV UTF-8'") from error
    start, delimiter, columns = _header(file, lines)
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            if any(cells[len(columns) :]):
                raise csv.Error(f"more cells than columns; put quotes around any {delimiter!r}")
            if any(cells):
                cells += [""] * len(columns)
                yield start + 1 + reader.line_num, dict(zip(columns, cells, strict=False))
    except csv.Error as error:
        raise LabelsError(f"{file}, line {start + 1 + reader.line_num}: {error}") from error


def _header(file: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The header is the first line that names an image column and a label column."""
    for number, line in enumerate(lines[:20]):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter), [])
            columns = [re.sub(r"\W+", "_", cell.lower()).strip("_") for cell in cells]
            ours = "path" in columns and any(map(_READER_COLUMN.fullmatch, columns))
            if ours or _is_nih(set(columns)) or _is_rsna(set(columns)):
                if twice := sorted({name for name in columns if name and columns.count(name) > 1}):
                    raise LabelsError(f"{file}: the header names {', '.join(twice)} twice")
                return number, delimiter, columns
    raise LabelsError(
        f"{file}: no header found. It needs the columns path and label (or reader_1, reader_2, "
        "...), or those of NIH's Data_Entry_2017.csv or RSNA's label file"
    )


def _is_nih(columns: set[str]) -> bool:
    return {"image_index", "finding_labels"} <= columns


def _is_rsna(columns: set[str]) -> bool:
    return "path" not in columns and {"patientid", "target"} <= columns


def _in_our_columns(row: Row) -> Row:
    if _is_nih(set(row)):
        return row | {
            "path": row["image_index"],
            "label": str(int("pneumonia" in row["finding_labels"].lower())),
            "finding": row["finding_labels"],
            "view": row.get("view_position", ""),
            "age": row.get("patient_age", ""),
            "sex": row.get("patient_gender", row.get("patient_sex", "")),
        }
    if _is_rsna(set(row)):
        sides = [row.get(name, "") for name in ("x", "y", "width", "height")]
        box = [str(_number(side, "box") / _RSNA_IMAGE_SIDE) for side in sides if _known(side)]
        return row | {
            "path": row["patientid"],
            "label": row["target"],
            "finding": row.get("class", ""),
            "boxes": " ".join(box),
        }
    return row


def _example(path: Path, row: Row) -> Example:
    votes = [_vote(row[name]) for name in row if _READER_COLUMN.fullmatch(name) and row[name]]
    if not votes:
        raise ValueError("the label is empty")
    split = _SPLITS.get(row.get("split", "").lower())
    if split is None:
        raise ValueError(f"split {row['split']!r} is none of train, validation and test")
    age = _known(row.get("age", ""))
    return Example(
        path=path,
        truth=sum(votes) / len(votes),
        patient=_known(row.get("patient_id", row.get("patientid", ""))) or str(path),
        split=split,
        source=_spaced(row.get("source", "")).lower(),
        findings=tuple(filter(_known, map(_spaced, row.get("finding", "").split("|")))),
        view=_known(row.get("view", "")).upper(),
        age=_age(age) if age else None,
        sex=_known(row.get("sex", ""))[:1].upper(),
        boxes=tuple(_box(box) for box in row.get("boxes", "").split(";") if _known(box.strip())),
    )


def _recorded(example: Example, row: Row) -> Example:
    score = _number(row["score"], "score")
    if score > 1 or not row["model"]:
        raise ValueError("score must be from 0 to 1, and model must name the model that gave it")
    return replace(example, recorded_score=score, recorded_model=row["model"])


def _merged(earlier: Example | None, example: Example) -> Example:
    """RSNA's file has a row for each box of an image."""
    if earlier is None:
        return example
    if replace(earlier, boxes=()) != replace(example, boxes=()):
        raise ValueError(f"{example.path.name} is listed earlier with other values")
    return replace(example, boxes=tuple(dict.fromkeys(earlier.boxes + example.boxes)))


def _spaced(text: str) -> str:
    return " ".join(text.split())


def _known(text: str) -> str:
    return "" if text.lower() in _UNKNOWN else text


def _vote(text: str) -> int:
    word = text.lower()
    with contextlib.suppress(ValueError):
        word = f"{_number(text, 'label'):g}"
    if word not in _YES | _NO:
        raise ValueError(f"label {text!r} is none of 1, 0, yes, no, true and false")
    return int(word in _YES)


def _number(text: str, what: str) -> float:
    try:
        # No value here reaches the thousands with a separator, so a comma is a decimal comma.
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise ValueError(f"{what} {text!r} is not a number of 0 or more")
    return number


def _age(text: str) -> float | None:
    units_a_year = {"Y": 1, "M": 12, "W": 52.18, "D": 365.25}
    years = _number(text.rstrip("YMWDymwd"), "age") / units_a_year.get(text[-1].upper(), 1)
    return years if years <= 125 else None  # NIH's file has ages such as 412.


def _box(text: str) -> Box:
    numbers = [_number(part, "box") for part in text.split()]
    if len(numbers) != 4 or max(numbers) > 1:
        raise ValueError(f"box {text!r} is not 'x y w h' as fractions of the image")
    return numbers[0], numbers[1], numbers[2], numbers[3]


class _ImageFinder:
    """NIH's and RSNA's files give bare names, of images that lie in folders beside them."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._by_name = cache(self._index)

    def find(self, name: str) -> Path | None:
        if not name:
            raise ValueError("the path is empty")
        path = self.root / name.replace("\\", "/")
        if path.is_file():
            return path
        matches = self._by_name().get(name, [])
        if len(matches) > 1:
            raise ValueError(f"{name!r} could be {matches[0]} or {matches[1]}")
        return matches[0] if matches else None

    def _index(self) -> dict[str, list[Path]]:
        index: dict[str, list[Path]] = {}
        for path in self.root.rglob("*"):
            if path.suffix.lower() in _IMAGE_SUFFIXES:
                for name in (path.name, path.stem):
                    index.setdefault(name, []).append(path)
        return index
