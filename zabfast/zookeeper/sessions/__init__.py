"""The replicated state: sessions over a tree, its log entries and its snapshots."""
