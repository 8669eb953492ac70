"""What a leader keeps while it broadcasts: the pending proposals, and who has acked them."""
