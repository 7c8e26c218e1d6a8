"""The definitions of the reports, one file for each topic. Each file lists them as `REPORTS`."""
