"""The demo: its data, and the searches that it shows."""
