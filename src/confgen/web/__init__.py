"""The labelling page and the gateway. They need the extra `web`."""
