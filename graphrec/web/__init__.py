"""The HTTP server. Each route parses a request, calls the client, and renders the result."""
