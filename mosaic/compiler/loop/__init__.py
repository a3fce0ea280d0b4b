"""Tool calls and their results: how older steps give way, and what is kept of them."""
