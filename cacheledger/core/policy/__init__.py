"""Policy: its model, its TOML form, the labels it gives a prompt, and its verdicts on events."""
