"""The method: from scored, labelled examples to a policy. Nothing here reads a table."""
