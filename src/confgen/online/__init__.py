"""A task that calibrates itself while it works, against its own full run."""
