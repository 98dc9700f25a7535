"""The labelling page: its server, and how it shows an item."""
