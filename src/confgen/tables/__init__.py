"""Tables in and out: files and data frames to samples, and selections to files."""
