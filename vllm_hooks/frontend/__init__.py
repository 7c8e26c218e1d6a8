"""In vLLM's HTTP process: labels and decides each request."""
