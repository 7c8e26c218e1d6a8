"""The adapter that connects the plugin to an unmodified vLLM. No other package uses vLLM's API."""
