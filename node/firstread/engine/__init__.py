"""From a file to a result. Both doors, `score`, `explain` and `validate` share this."""
