"""Orthanc's "PythonScript", for a site that has none of its own."""

import firstread_orthanc
import orthanc

orthanc.RegisterOnChangeCallback(firstread_orthanc.on_change)
