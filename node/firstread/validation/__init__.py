"""Measuring a model on labelled images, through the path that patients take."""
