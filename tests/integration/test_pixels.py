"""One picture gets one score, however it is encoded."""

import cv2
import imagecodecs
import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from pydicom.pixels import convert_color_space

from firstread.imaging.picture import resize, stretch
from firstread.imaging.rendering import WINDOW_IGNORED
from firstread.labels.pictures import load_picture
from tests.support.images import (
    SAMPLES,
    SHARED,
    chest,
    chest_picture,
    in_syntax,
    item,
    needs_shared_data,
    quantised,
    save,
    with_frame,
)
from tests.support.processes import program, run

LOSSLESS = [
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.RLELossless,
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.HTJ2KLossless,
]
PICTURE = chest_picture(480, 450)
TWELVE = quantised(PICTURE, 12)
EIGHT = quantised(PICTURE)
RAMP = np.arange(4096)


@pytest.fixture(scope="module")
def same_as_plain(analyse):
    def same_as_plain(image, picture=PICTURE, notes=()):
        plain, found = analyse(chest(quantised(picture, 16))), analyse(image)
        assert found.result.score == pytest.approx(plain.result.score, abs=0.02), (
            found.result.reason
        )
        assert np.abs(resize(found.picture, 64, 64) - resize(plain.picture, 64, 64)).mean() < 0.012
        assert found.result.notes == notes

    return same_as_plain


@settings(max_examples=80)
@given(
    syntax=st.sampled_from(LOSSLESS),
    bits=st.integers(8, 16),
    signed=st.booleans(),
    inversion=st.sampled_from(["none", "MONOCHROME1", "INVERSE", "both", "slope"]),
    window=st.sampled_from([None, "LINEAR", "LINEAR_EXACT"]),
    size=st.sampled_from([(301, 255), (256, 420)]),
)
def test_any_encoding(same_as_plain, syntax, bits, signed, inversion, window, size):
    picture = chest_picture(*size)
    pixels = quantised(picture if inversion == "none" else 1 - picture, bits)
    low = -(2 ** (bits - 1)) if signed else 0
    pixels = (pixels.astype(int) + low).astype(f"{'i' if signed else 'u'}{pixels.itemsize}")
    slope = -2 if inversion == "slope" else 2
    image = chest(pixels, BitsStored=bits, RescaleSlope=slope, RescaleIntercept=-100)
    if inversion in ("MONOCHROME1", "both"):
        image.PhotometricInterpretation = "MONOCHROME1"
    if inversion in ("INVERSE", "both"):
        image.PresentationLUTShape = "INVERSE"
    if window:
        image.WindowCenter = [slope * (low + 2 ** (bits - 1)) - 100, 0]
        image.WindowWidth, image.VOILUTFunction = [2 * 2**bits, 10], window
    same_as_plain(in_syntax(image, pixels, syntax), picture)


@pytest.mark.parametrize(
    ("syntax", "bits"), [(uid.JPEGBaseline8Bit, 8), (uid.JPEGExtended12Bit, 12), (uid.JPEG2000, 12)]
)
def test_lossy_syntaxes(same_as_plain, syntax, bits):
    pixels = quantised(PICTURE, bits)
    same_as_plain(in_syntax(chest(pixels, BitsStored=bits), pixels, syntax))


@pytest.mark.parametrize("syntax", [uid.JPEG2000Lossless, uid.HTJ2KLossless])
@pytest.mark.parametrize("signed", [False, True])
def test_jpeg_2000_at_reduced_size(same_as_plain, syntax, signed):
    picture = chest_picture(1953, 1801)
    pixels = (quantised(picture, 12).astype("i2") - 2048) if signed else quantised(picture, 12)
    same_as_plain(in_syntax(chest(pixels, BitsStored=12), pixels, syntax), picture)


def test_jpeg_2000_with_junk_bits_or_without_levels(same_as_plain):
    picture = chest_picture(960, 960)
    pixels = quantised(picture, 12)
    for frame in (
        imagecodecs.jpeg2k_encode(_with_junk(pixels), codecformat="j2k"),
        imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", resolutions=1),
    ):
        same_as_plain(
            with_frame(chest(pixels, BitsStored=12), uid.JPEG2000Lossless, frame), picture
        )


def _with_junk(pixels):
    return pixels | np.random.default_rng(0).integers(0, 16, pixels.shape, np.uint16) << 12


def _lut(entries, descriptor, kind="<u2"):
    made = item()
    made.add_new("LUTDescriptor", "US", descriptor)
    made.add_new("LUTData", "OW", np.asarray(entries).astype(kind).tobytes())
    return [made]


def _bordered(pixels, grey):
    return np.pad(pixels, ((150, 40), (200, 260)), constant_values=grey)


def _noisy_border():
    pixels = _bordered(EIGHT, 0)
    noise = np.random.default_rng(0).integers(0, 256, pixels.shape, np.uint8)
    return np.where(_bordered(np.ones_like(EIGHT), 0), pixels, noise)


def _labelled_border():
    return cv2.putText(_bordered(EIGHT, 0), "PORTABLE AP ERECT", (220, 60), 0, 0.8, 255, 2)


def _ybr():
    return convert_color_space(np.dstack([EIGHT] * 3), "RGB", "YBR_FULL")


def _scrambled():
    order = np.random.default_rng(0).permutation(4096)
    return chest(
        order[TWELVE].astype("u2"), ModalityLUTSequence=_lut(order.argsort(), [4096, 0, 16])
    )


SHUTTER_EDGES = {
    "LeftVertical": 201,
    "RightVertical": 650,
    "UpperHorizontal": 151,
    "LowerHorizontal": 630,
}
SQUARED = quantised(PICTURE**2, 12)
ROOT = np.sqrt(RAMP / 4095)
DISGUISES = {
    "unused bits": lambda: chest(quantised(PICTURE, 10), BitsStored=16),
    "junk in the high bits": lambda: chest(_with_junk(TWELVE), BitsStored=12),
    "an overlay in the top bit": lambda: chest(
        TWELVE | np.eye(480, 450, dtype="u2") << 15, BitsStored=12
    ),
    "more bits than declared": lambda: chest(quantised(PICTURE, 14), BitsStored=12),
    "bits at the top of the word": lambda: chest(TWELVE << 4 | 5, BitsStored=12, HighBit=15),
    "signed without extension": lambda: chest(
        (TWELVE - 2048) & 4095, BitsStored=12, PixelRepresentation=1
    ),
    "a Modality LUT": lambda: chest(SQUARED, ModalityLUTSequence=_lut(ROOT * 65535, [4096, 0, 16])),
    "a scrambled Modality LUT": _scrambled,
    "a VOI LUT before a window": lambda: chest(
        SQUARED, VOILUTSequence=_lut(ROOT * 4095, [4096, 0, 16]), WindowCenter=9, WindowWidth=9
    ),
    "a wrong count and width": lambda: chest(
        SQUARED, VOILUTSequence=_lut(ROOT * 65535, [256, 0, 8])
    ),
    "packed 8-bit entries": lambda: chest(
        SQUARED, VOILUTSequence=_lut(ROOT * 255, [4096, 0, 8], "u1")
    ),
    "65536 entries": lambda: chest(
        quantised(1 - PICTURE, 16), VOILUTSequence=_lut(np.arange(65536)[::-1], [0, 0, 16])
    ),
    "an unsigned descriptor": lambda: chest(
        SQUARED.astype("i2") - 2048, VOILUTSequence=_lut(ROOT * 4095, [4096, 63488, 16])
    ),
    "a sigmoid": lambda: chest(
        (2000 - 250 * np.log(1 / (0.01 + 0.98 * PICTURE) - 1)).astype("u2"),
        WindowCenter=2000,
        WindowWidth=1000,
        VOILUTFunction="SIGMOID",
    ),
    "a window of no width": lambda: chest(TWELVE, WindowCenter=0, WindowWidth=0),
    "a black border": lambda: chest(_bordered(EIGHT, 0)),
    "a white border": lambda: chest(_bordered(EIGHT, 255)),
    "a border with lettering": lambda: chest(_labelled_border()),
    "padding": lambda: chest(_bordered(TWELVE, 65535), PixelPaddingValue=65535),
    "a shutter": lambda: chest(
        _noisy_border(),
        ShutterShape="RECTANGULAR",
        **{f"Shutter{k}Edge": v for k, v in SHUTTER_EDGES.items()},
    ),
    "a polygon shutter": lambda: chest(
        _noisy_border(),
        ShutterShape="POLYGONAL",
        VerticesOfThePolygonalShutter=[151, 201, 151, 650, 630, 650, 630, 201],
    ),
    "RGB": lambda: chest(np.dstack([EIGHT] * 3)),
    "RGB by plane": lambda: chest(
        np.dstack([EIGHT] * 3), PlanarConfiguration=1, PixelData=EIGHT.tobytes() * 3
    ),
    "YBR": lambda: chest(_ybr(), PhotometricInterpretation="YBR_FULL"),
    "YBR in RLE": lambda: in_syntax(
        chest(_ybr(), PhotometricInterpretation="YBR_FULL"), _ybr(), uid.RLELossless
    ),
    "YBR in JPEG": lambda: with_frame(
        chest(_ybr(), PhotometricInterpretation="YBR_FULL_422"),
        uid.JPEGBaseline8Bit,
        imagecodecs.jpeg8_encode(np.dstack([EIGHT] * 3), 95),
    ),
    "three times as wide": lambda: chest(EIGHT.repeat(3, axis=1)),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_disguises(same_as_plain, disguise):
    image = DISGUISES[disguise]()
    if "PixelPaddingValue" in image:
        image["PixelPaddingValue"].VR = "US"
    same_as_plain(image)


@pytest.mark.parametrize("centre", [-600, 300, 9000])
def test_a_window_that_hides_the_picture_is_not_used(same_as_plain, centre):
    same_as_plain(chest(TWELVE, WindowCenter=centre, WindowWidth=1600), notes=(WINDOW_IGNORED,))


@pytest.mark.parametrize(
    "tool",
    [
        "dcmcjpeg +e1",
        "dcmcjpeg +el",
        "dcmcjpeg +ee",
        "dcmcjpls",
        "dcmcrle",
        "dcmconv +tb",
        "dcmconv +td",
        "dcmconv -F +ti",
    ],
)
@pytest.mark.parametrize("bits", [8, 12])
def test_as_dcmtk_encodes_it(same_as_plain, tmp_path, tool, bits):
    name, *options = tool.split()
    image = chest(
        quantised(PICTURE, bits), BitsStored=bits, SOPClassUID=uid.SecondaryCaptureImageStorage
    )
    run(program(name), *options, save(image, tmp_path), tmp_path / "out")
    same_as_plain((tmp_path / "out").read_bytes())


@pytest.mark.parametrize(
    "file",
    [
        SAMPLES / "mlut_18.dcm",
        SAMPLES / "vlut_04.dcm",
        *(
            pytest.param(SHARED / f"dicom/pattern_{name}.dcm", marks=needs_shared_data)
            for name in ("mlut19_signed_mono1", "vlut05_mono1", "vlut09_signed")
        ),
    ],
    ids=lambda file: file.stem,
)
def test_smpte_patterns_as_dcmtk_renders_them(tmp_path, file):
    voi = ["+Wl", "1"] if "VOILUTSequence" in pydicom.dcmread(file) else []
    run(program("dcmj2pnm"), *voi, "+on", file, tmp_path / "dcmtk.png")
    theirs = stretch(cv2.imread(str(tmp_path / "dcmtk.png"), 0).astype(np.float32))
    assert np.abs(stretch(load_picture(file)) - theirs).max() < 2 / 255
