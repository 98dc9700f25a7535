"""One short module for each kind of generation, composed from `core` and `live`."""
