"""What users store: policy files and run stores, by version."""
