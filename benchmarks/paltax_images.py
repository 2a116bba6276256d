"""HST images from paltax's profiles under jax.jit, for simulators.py.

It answers each line "hubble COUNT SEED" with the CPU seconds for one image. The loop runs over the
drawn subhaloes only, which is faster than paltax's own padded ray tracer, and drawing is not timed.
"""

import importlib
import importlib.util
import sys
from time import process_time

import jax
import jax.numpy as jnp
import numpy as np

# The package's __init__ imports its training stack, which the profiles do not need.
sys.modules["paltax"] = importlib.util.module_from_spec(importlib.util.find_spec("paltax"))
jnp.reshape = lambda a, newshape: a.reshape(newshape)  # it passes a keyword that JAX has dropped
lenses, sources = (importlib.import_module(f"paltax.{n}_models") for n in ("lens", "source"))

AXIS = 0.02 * (np.arange(256, dtype="f4") - 127.5)
X = np.tile(AXIS, 256)
Y = np.repeat(AXIS, 256)
PSF_MATRIX = (0.5 ** ((2 * (AXIS - AXIS[:, None]) / 0.04) ** 2)).reshape(128, 2, 256).sum(axis=1)
GALAXY = jnp.exp(-np.hypot(X, 1.4 * Y).reshape(256, 256) / 0.12)


@jax.jit
def simulate_image(haloes, count, host, key):
    def subtract_deflection(index, rays):
        halo = {name: column[index] for name, column in haloes.items()}
        return rays - jnp.array(lenses.TNFW.derivatives(X, Y, **halo))

    rays = jax.lax.fori_loop(0, count, subtract_deflection, jnp.array([X, Y]))
    rays -= jnp.array(
        lenses.EPLEllip.derivatives(X, Y, **dict(zip(lenses.EPLEllip.parameters, host)))
    )
    rays -= jnp.array(lenses.ShearCart.derivatives(X, Y, 0.03, -0.02, 0.0, 0.0))
    source = {"amp": 1.0, "center_x": 0.1, "center_y": 0.0, "angle": 1.0, "scale": 0.025}
    noise_free = (
        PSF_MATRIX
        @ sources.Interpol.function(*rays, image=GALAXY, **source).reshape(256, 256)
        @ PSF_MATRIX.T
    )
    return noise_free + jnp.sqrt(70 + noise_free) * jax.random.normal(key, noise_free.shape)


for line in sys.stdin:
    _, count, seed = line.split()
    rng = np.random.default_rng(int(seed))
    total_seconds = 0.0
    for index in range(int(count)):
        size = rng.uniform(0.03, 0.3, 500)
        x0, y0 = rng.uniform(-2.5, 2.5, (2, 500))
        haloes = {"scale_radius": size, "alpha_rs": size / 30, "trunc_radius": 4 * size}
        haloes |= {"center_x": x0, "center_y": y0}
        host = rng.normal([1.1, 2, 0, 0, 0, 0], [0.15, 0.1, 0.1, 0.1, 0.1, 0.1])
        start = process_time()
        image = simulate_image(
            haloes, rng.poisson(350), host, jax.random.key(index)
        ).block_until_ready()
        total_seconds += process_time() - start
        assert np.isfinite(image).all()
    print(total_seconds / int(count), flush=True)
