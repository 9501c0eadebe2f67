"""What users call: the products, `prepare`, double words, and the choice of a configuration."""
