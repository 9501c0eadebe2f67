"""Eigenvalues and singular values: from LAPACK's answer in floats to all the words, with a proven bound."""
