"""Darknet's files as typed values and back. Nothing here imports torch."""
