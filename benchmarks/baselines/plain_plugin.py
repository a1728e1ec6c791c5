"""The obvious plugin: everything happens in Orthanc's stored-instance callback."""

import io
import json
import sys

import orthanc

settings = json.loads(orthanc.GetConfiguration())["Plain"]
sys.path.insert(0, settings["Packages"])

import plain  # noqa: E402
import pydicom  # noqa: E402

session = plain.load(settings["Model"])


def on_stored(instance, _):
    image = pydicom.dcmread(io.BytesIO(instance.GetInstanceData()))
    if image.Modality in ("DX", "CR"):
        score, stream = plain.score(session, image), io.BytesIO()
        plain.report(image, score).save_as(stream)
        study = json.loads(orthanc.RestApiPost("/instances", stream.getvalue()))["ParentStudy"]
        orthanc.RestApiPut(
            f"/studies/{study}/metadata/FirstReadPriority", b"HIGH" if score > 0.25 else b"ROUTINE"
        )


orthanc.RegisterOnStoredInstanceCallback(on_stored)
