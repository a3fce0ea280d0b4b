"""Turns: working copies that are committed whole, and bringing a chat in step with a caller's list of messages."""
