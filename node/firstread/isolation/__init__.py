"""Child processes, in which a codec may crash or hang without harm."""
