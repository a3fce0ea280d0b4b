"""Requests for a list of messages that the caller keeps: `fit`, and what the adapters' `with_limit` is made of."""
