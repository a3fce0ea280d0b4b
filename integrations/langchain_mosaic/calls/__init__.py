"""Calling a LangChain model with a fitted request: what chains, templates and agents share."""
