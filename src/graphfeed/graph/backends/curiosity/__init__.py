"""The Curiosity back end."""
