"""FirstRead: triage of chest radiographs for Orthanc and DICOM networks."""

__version__ = "0.1.0"
