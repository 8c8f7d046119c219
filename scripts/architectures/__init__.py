"""What tensorfs takes from the architectures of transformers. It needs scripts/requirements/frameworks.txt."""
