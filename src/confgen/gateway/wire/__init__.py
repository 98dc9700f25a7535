"""The protocols that the gateway speaks, one file each."""
