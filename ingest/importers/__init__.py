"""Importers of the files that users bring: provider usage, sheets and traces."""
