"""The recipe `covid-ct`."""
