"""What the comparison and the pytest-benchmark suites share."""
