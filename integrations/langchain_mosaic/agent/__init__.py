"""`MosaicMiddleware`: an agent's model calls, its slots in a checkpoint, and its chat in a store."""
