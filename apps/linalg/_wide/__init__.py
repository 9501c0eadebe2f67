"""The methods for wide numbers: factor in float64, then refine with correctly rounded wide products."""
