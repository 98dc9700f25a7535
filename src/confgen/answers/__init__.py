"""Reading an answer from an output, and saying when two answers are the same.

Errors are not symmetric. Calling two different answers the same makes a promise false, while a
missed match only costs calls. So whatever is in doubt has no answer.
"""
