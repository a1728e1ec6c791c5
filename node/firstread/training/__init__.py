"""Making models. Everything here but `recipes` needs the extra `train`."""
