"""Whatever is chosen on examples that are set aside, and then do not calibrate."""
