"""The shipped models and their cards. Installed as the package `firstread_models`."""
