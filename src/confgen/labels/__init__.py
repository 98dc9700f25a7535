"""Labelling by people: what to ask, whom, and what they said."""
