"""Live models: sampling, scoring and judging into a run store, and running a policy."""
