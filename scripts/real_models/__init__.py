"""Checks on real models: a module for each subject, and a function for each check."""
