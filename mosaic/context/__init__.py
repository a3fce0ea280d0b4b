"""One chat as a user holds it: `ContextManager`, its slots and queries, and which context a call is running in."""
