"""`expm`, by scaling, a Taylor series and squaring."""
