"""Formats whose record is a sample of named byte strings, each in an encoding: WebDataset and Mosaic."""
