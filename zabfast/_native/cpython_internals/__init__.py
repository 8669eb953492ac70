"""All that leans on the private parts of CPython. CI tests it on the oldest and newest Python."""
