"""Messages, content blocks and tool calls, to and from the types of LlamaIndex."""
