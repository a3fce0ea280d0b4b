"""Choosing, from many tools, those that a request offers."""
