"""Its folder goes on the PYTHONPATH of a program that is recorded."""
