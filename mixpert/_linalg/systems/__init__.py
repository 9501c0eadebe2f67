"""Square systems and least squares: their description, and the two stages of their refinement."""
