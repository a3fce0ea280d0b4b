"""Plumbing that knows nothing of chats: a bounded cache, one flow for sync and async code, and sharing out room."""
