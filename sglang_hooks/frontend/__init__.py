"""Hooks on SGLang's HTTP process, which attach labels and the decision to each request."""
