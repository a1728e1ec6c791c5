"""The recipe `thyroid-cytology`."""
