"""Evidence about a rule: repeated splits, plots, the report, and the audit of production."""
