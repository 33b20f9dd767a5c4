"""What `describe` shows: statistics, their text and their plots."""
