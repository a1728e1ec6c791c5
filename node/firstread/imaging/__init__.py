"""From a file to the picture that a model sees."""
