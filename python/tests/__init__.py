"""Tests of the Python module. with_transformers.py needs torch: `scripts/real-models.sh python-module` runs it."""
