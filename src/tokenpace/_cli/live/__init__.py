"""The commands that receive or make calls, print their rows and serve the live page."""
