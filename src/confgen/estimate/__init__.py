"""What a gateway would save on the requests in a log."""
