"""Random histories of clients, faults and operators, each drawn from a seed."""
