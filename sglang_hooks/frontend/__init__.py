"""In the HTTP process: who is asking, and where the segments of the prompt lie."""
