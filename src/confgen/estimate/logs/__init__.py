"""Logs of requests to a model and its replies, one file for each format."""

from confgen.estimate.logs.reading import read_logs
from confgen.estimate.logs.request import LoggedRequest, Skipped

__all__ = ["LoggedRequest", "Skipped", "read_logs"]
