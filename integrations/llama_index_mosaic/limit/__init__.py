"""`with_limit`: an LLM whose every request fits, for the engines and agents that LlamaIndex ships."""
