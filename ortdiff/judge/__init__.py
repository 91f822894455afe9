"""Arrays in, figures and rulings out. Nothing here knows a target or words a sentence."""
