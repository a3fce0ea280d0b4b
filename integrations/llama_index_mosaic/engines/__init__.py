"""Chat engines and query engines: the engine, the synthesizer and the template, with their calls and responses."""
