"""Who sends a request: from a signed context, an API key, a gateway's headers or a company's JWT."""
