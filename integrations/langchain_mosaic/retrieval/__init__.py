"""Turning what LangChain's retrievers and vector stores find into a turn's knowledge."""
