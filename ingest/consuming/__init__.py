"""Import paths of version 0.1.0, kept for programs that use them. The code is in `ingest.consumer`."""
