"""Making a sequence of messages one that the provider accepts."""
