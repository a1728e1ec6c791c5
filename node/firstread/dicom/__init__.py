"""Reading DICOM files, and writing reports."""
