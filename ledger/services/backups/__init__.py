"""Backups, and a restore that honours what was erased after the backup was taken."""
