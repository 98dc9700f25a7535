"""What learns from the last stage, and decides from an input alone: a student, and a router."""
