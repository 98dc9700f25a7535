"""Calling a model: back ends, prices, limits, and calls that are each paid for once."""
