"""The search for the cheapest setting of each site that keeps a program's output accurate."""
