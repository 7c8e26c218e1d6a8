"""Policy: its model, its TOML parser, the labels that it gives a prompt, and its verdicts on events."""
