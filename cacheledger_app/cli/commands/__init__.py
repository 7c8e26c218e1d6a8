"""One file for each command or group. Each imports its work inside the function, so `--help` is quick."""
