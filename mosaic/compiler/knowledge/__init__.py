"""Retrieved chunks as the passages of a request."""
