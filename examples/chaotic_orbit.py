"""How long a computed orbit of the Lorenz system can be trusted.

Nearby orbits part by a factor of 10 about every 2.5 units of time, so each run's rounding errors grow until no digit is
left. `widen` runs the same steps in more digits. It removes rounding and nothing else: all the runs share the error of
the Runge-Kutta method.
"""

import jax
import jax.numpy as jnp

import mixpert

jax.config.update("jax_enable_x64", True)
STEP, STEPS_BETWEEN_SAMPLES, SAMPLES = 0.01, 2000, 5


def velocity(x, y, z):
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z  # under widen, 8 / 3 and 0.01 are exact


def runge_kutta(_, point):
    def ahead(slope, time):
        return velocity(*(p + time * s for p, s in zip(point, slope, strict=True)))

    k1 = velocity(*point)
    k2 = ahead(k1, STEP / 2)
    k3 = ahead(k2, STEP / 2)
    k4 = ahead(k3, STEP)
    return tuple(p + STEP / 6 * (a + 2 * b + 2 * c + d) for p, a, b, c, d in zip(point, k1, k2, k3, k4, strict=True))


def sampled_x(start):
    def advance(point, _):
        point = jax.lax.fori_loop(0, STEPS_BETWEEN_SAMPLES, runge_kutta, point)
        return point, point[0]

    return jax.lax.scan(advance, start, length=SAMPLES)[1]


start = tuple(jnp.ones(3))
native = sampled_x(start)
in_32_digits, in_64_digits = (mixpert.widen(sampled_x, words)(start) for words in (2, 4))

print("time   x, in 64 digits   error of float64   of 32 digits")
for index, x in enumerate(in_64_digits):
    errors = [float(abs(run[index] - x)) for run in (native, in_32_digits)]
    print(f"{(index + 1) * STEPS_BETWEEN_SAMPLES * STEP:4.0f} {x:17.12f} {errors[0]:18.0e} {errors[1]:14.0e}")
