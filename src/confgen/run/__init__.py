"""Running a task: `execute` for one input, and `FileRun` for many."""
