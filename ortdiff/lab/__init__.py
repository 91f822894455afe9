"""Runs experiments: the one owner of targets, of work beside the comparison, and of what is remembered."""
