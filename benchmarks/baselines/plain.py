"""The obvious implementation: plain.py MODEL REPORTS_DIR FILE..."""

import sys
from pathlib import Path

import highdicom as hd
import numpy as np
import onnxruntime
import pydicom
from PIL import Image
from pydicom.pixels import apply_modality_lut, apply_voi_lut
from pydicom.sr.codedict import codes


def load(model):
    return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])


def score(session, image):
    pixels = apply_voi_lut(apply_modality_lut(image.pixel_array, image), image).astype(np.float32)
    pixels = (pixels - pixels.min()) / (pixels.max() - pixels.min())
    if image.PhotometricInterpretation == "MONOCHROME1":
        pixels = 1 - pixels
    small = np.asarray(Image.fromarray(pixels).resize((224, 224), Image.Resampling.BICUBIC))
    small = (small - small.mean()) / small.std()
    return session.run(None, {"x": np.stack([small] * 3)[None]})[0].item()


def report(image, value):
    device = hd.sr.DeviceObserverIdentifyingAttributes(uid=hd.UID())
    group = hd.sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=hd.sr.TrackingIdentifier(uid=hd.UID(), identifier="pneumonia"),
        measurements=[
            hd.sr.Measurement(
                codes.DCM.CertaintyOfFinding, round(100 * value, 2), codes.UCUM.Percent
            )
        ],
        source_images=[hd.sr.SourceImageForMeasurementGroup.from_source_image(image)],
    )
    content = hd.sr.MeasurementReport(
        hd.sr.ObservationContext(
            observer_device_context=hd.sr.ObserverContext(codes.DCM.Device, device)
        ),
        procedure_reported=hd.sr.CodedConcept("363679005", "SCT", "Imaging procedure"),
        imaging_measurements=[group],
    )
    return hd.sr.Comprehensive3DSR([image], content, hd.UID(), 1, hd.UID(), 1, manufacturer="plain")


if __name__ == "__main__":
    session = load(sys.argv[1])
    for path in sys.argv[3:]:
        image = pydicom.dcmread(path)
        document = report(image, score(session, image))
        document.save_as(Path(sys.argv[2], f"{document.SOPInstanceUID}.dcm"))
        print(path, flush=True)
