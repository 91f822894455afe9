"""Devices that we do not own: a static site that measures them, and the judging of the file that they send back."""
