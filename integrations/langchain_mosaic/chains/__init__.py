"""`with_memory`: running a chain as one turn of a chat."""
