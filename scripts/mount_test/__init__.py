"""Mounts models for real, and reads them with the programs that users have."""
