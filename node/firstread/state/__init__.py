"""What the node stores: a database of records and jobs, and a spool of files."""
