"""Bytes on disk: one file or folder for each format, and in `reading/` what all of them share."""
