"""Checks what `tensorfs convert` writes."""
