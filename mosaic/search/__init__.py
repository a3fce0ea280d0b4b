"""Finding the old passages that matter for a question."""
