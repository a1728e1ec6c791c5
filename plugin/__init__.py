"""What Orthanc loads. Installed as the package `firstread_plugin`, and copied from there."""
