"""`accumulate="auto"`: a stop score that is fitted on examples which then do not calibrate."""
