"""Moves blurred photos out of an archive, and back. Nothing is lost or overwritten."""
