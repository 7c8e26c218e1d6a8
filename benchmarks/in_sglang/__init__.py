"""The parts of the plugin benchmark that import SGLang."""
