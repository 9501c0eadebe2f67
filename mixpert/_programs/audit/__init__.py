"""`audit`: how many digits of a result are right, and which line loses the rest."""
