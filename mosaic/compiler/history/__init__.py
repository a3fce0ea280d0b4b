"""Finished turns: their transcript, the window of recent messages, and quotes of older ones."""
