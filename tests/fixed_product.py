"""One small product in one configuration, which the tests of the CPU engine share so that it compiles once."""

import functools

from reference import random

import mixpert

A, B = random(0, (40, 150)), random(1, (150, 32))
FIXED = {"config": mixpert.Residues(7)}
fixed = functools.partial(mixpert.matmul, **FIXED)
