"""Backups, and restores that repeat the erasures made after the backup was taken."""
