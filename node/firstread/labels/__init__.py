"""Labelled images, for training, validation and calibration."""
