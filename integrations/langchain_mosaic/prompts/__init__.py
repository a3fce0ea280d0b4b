"""Prompt templates that compile the chat into their request."""
