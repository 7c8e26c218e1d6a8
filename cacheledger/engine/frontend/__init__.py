"""In the engine's HTTP process: identifies the caller, segments the prompt and decides."""
