"""A study: files in, a table and a report out."""
