"""Converting LangChain's messages, and the objects inside them, to Mosaic's and back."""
