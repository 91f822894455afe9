"""Charges and facts in, findings out. It runs nothing and words nothing."""
