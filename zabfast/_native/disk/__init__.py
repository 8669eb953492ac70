"""The log's records, and the thread that writes them."""
