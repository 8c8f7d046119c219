"""Real clients of `tensorfs serve`."""
