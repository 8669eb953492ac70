"""The work that is done per byte or per entry. Python calls in once per frame."""
