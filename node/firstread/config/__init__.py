"""`firstread.toml`: settings, rules and destinations."""
