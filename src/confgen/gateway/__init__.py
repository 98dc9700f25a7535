"""The gateway: a policy, or a task that calibrates itself, behind an OpenAI-compatible address."""
