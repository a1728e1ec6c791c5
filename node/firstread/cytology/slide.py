"""A DICOM whole-slide pyramid, read a few tiles at a time from its middle focal plane."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom.uid import VLWholeSlideMicroscopyImageStorage
from wsidicom import WsiDicom
from wsidicom.config import Settings
from wsidicom.geometry import Point
from wsidicom.group import Level as WsiLevel

from firstread.dicom.files import read_header
from firstread.dicom.header import Header
from firstread.engine.findings import Instance
from firstread.errors import ImageError, IncompleteError

Rgb = NDArray[np.uint8]

_CACHES = Settings(decoded_frame_cache_size=96 << 20, encoded_frame_cache_size=1 << 20)
# A level that is this much coarser than asked for will do.
_NEAR_ENOUGH = 1.15
# Its messages quote files and their attributes.
logging.getLogger("wsidicom").setLevel(logging.CRITICAL)


class Level:
    def __init__(self, level: WsiLevel) -> None:
        planes = sorted(level.focal_planes)
        self._plane = planes[len(planes) // 2]
        source = level.get_instance(self._plane)
        self._tiles, self._path = source.image_data, source.default_path
        self.instances = tuple(
            Instance(VLWholeSlideMicroscopyImageStorage, str(each.uids.instance)) for each in source.datasets
        )
        self.size = np.array((level.size.width, level.size.height))
        self.microns = np.array((level.mpp.width, level.mpp.height))
        self.tile_size = np.array((level.tile_size.width, level.tile_size.height))

    def tile(self, column: int, row: int, *, cache: bool = True) -> Rgb:
        point = Point(column, row)
        with _blaming_the_file():
            return np.asarray(self._tiles.get_decoded_tile(point, self._plane, self._path, cache))

    def stored_tiles(self) -> Iterator[tuple[int, int]]:
        """A sparse level leaves out the tiles of blank glass."""
        columns, rows = -(-self.size // self.tile_size)
        for row, column in product(range(rows), range(columns)):
            with _blaming_the_file():
                stored = not self._tiles.is_sparse(Point(column, row), self._plane, self._path)
            if stored:
                yield column, row

    def region(self, corner: NDArray[np.int_], size: NDArray[np.int_]) -> Rgb:
        """Vectors are across, then down. Past the slide's edge it is white."""
        pixels = np.full((size[1], size[0], 3), 255, np.uint8)
        start, end = np.maximum(corner, 0), np.minimum(corner + size, self.size)
        spans = map(range, start // self.tile_size, -(-end // self.tile_size))
        for place in product(*spans):
            origin = self.tile_size * place
            low, high = np.maximum(start, origin), np.minimum(end, origin + self.tile_size)
            tile = self.tile(*place)
            pixels[_area(low - corner, high - corner)] = tile[_area(low - origin, high - origin)]
        return pixels


class Slide:
    def __init__(self, levels: Sequence[Level]) -> None:
        self._levels = sorted(levels, key=lambda level: level.microns.max())
        self.extent = self._levels[0].size * self._levels[0].microns
        """In micrometres."""

    def level_for(self, microns: float) -> Level:
        """The coarsest level that has this much detail, or else the finest that there is."""
        fine = [each for each in self._levels if each.microns.max() <= _NEAR_ENOUGH * microns]
        return fine[-1] if fine else self._levels[0]

    def overview(self, microns: float) -> NDArray[np.uint8]:
        """The darkest colour channel of the whole slide, in which any stain shows."""
        level = self.level_for(microns)
        scale = level.microns / microns
        width, height = np.ceil(level.size * scale).astype(int)
        picture = np.full((height, width), 255, np.uint8)
        for place in level.stored_tiles():
            origin = level.tile_size * place
            across, down = np.minimum(level.tile_size, level.size - origin)
            low = (origin * scale).astype(int)
            high = np.ceil((origin + np.array((across, down))) * scale).astype(int)
            target = picture[_area(low, high)]
            tile = level.tile(*place, cache=False)[:down, :across]
            small = cv2.resize(tile, target.shape[::-1], interpolation=cv2.INTER_AREA)
            np.minimum(target, small.min(axis=2), out=target)
        return picture


@contextmanager
def open_slide(files: Sequence[Path]) -> Iterator[Slide]:
    # wsidicom passes over a file that it cannot read, and the slide must not be judged without it.
    read = {file: read_header(file) for file in files}
    once = {header.text("SOPInstanceUID"): file for file, header in read.items()}.values()
    headers = [read[file] for file in once]
    with ExitStack() as stack:
        with _blaming_the_file():
            slide = stack.enter_context(WsiDicom.open(list(once), settings=_CACHES))
            levels = [Level(level) for level in slide.pyramid]
            opened = {each.uids.instance for level in slide.pyramid for each in level.datasets}
        if len(slide.pyramids) > 1:
            raise ImageError(f"the series holds {len(slide.pyramids)} separate scans")
        for header in headers:
            _require_whole(header, opened, headers)
        yield Slide(levels)


@contextmanager
def _blaming_the_file() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # wsidicom and its codecs raise many kinds of error.
        cause = type(error).__name__
        raise ImageError(f"the slide is cut short, damaged or not supported ({cause})") from error


def _require_whole(header: Header, opened: set[str], headers: Sequence[Header]) -> None:
    if "VOLUME" in header.code("ImageType") and header.text("SOPInstanceUID") not in opened:
        raise ImageError("a level of the slide is cut short, damaged or not supported")
    whole = header.text("ConcatenationUID")
    parts = sum(each.text("ConcatenationUID") == whole for each in headers)
    if whole and parts < header.integer("InConcatenationTotalNumber"):
        total = header.states("InConcatenationTotalNumber")
        raise IncompleteError(f"{total}, but the series has {parts} part(s)")


def _area(low: NDArray[np.int_], high: NDArray[np.int_]) -> tuple[slice, slice]:
    return slice(low[1], high[1]), slice(low[0], high[0])
