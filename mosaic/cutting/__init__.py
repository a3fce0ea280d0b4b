"""Making a tool's output smaller, so that what an agent needs of it remains."""
