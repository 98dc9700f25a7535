"""Work that outgrows one process: folders of shards, and Ray."""
