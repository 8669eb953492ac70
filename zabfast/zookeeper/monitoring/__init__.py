"""What a server tells probes and dashboards."""
