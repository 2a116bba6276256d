"""LSST images by caustics under torch.compile, for simulators.py.

It answers each line "fiducial|prior COUNT SEED" with the CPU seconds for one image. Each pixel has
one ray, and nothing is padded: an image costs only its drawn subhaloes and components.
"""

import sys
from time import process_time

import caustics
import numpy as np
import torch
from caustics import func
from caustics.light.func import k_sersic
from scipy.special import exprel, ndtr, ndtri

torch.set_num_threads(1)
torch.set_grad_enabled(False)
COSMOLOGY = caustics.FlatLambdaCDM(name="flat")
Z_LENS = torch.tensor(0.5)
Z_SOURCE = torch.tensor(1.5)
LENS_DISTANCE = float(COSMOLOGY.angular_diameter_distance(Z_LENS))
DISTANCE_RATIO = float(
    COSMOLOGY.angular_diameter_distance_z1z2(Z_LENS, Z_SOURCE)
    / COSMOLOGY.angular_diameter_distance(Z_SOURCE)
)
DENSITY = float(COSMOLOGY.critical_density(Z_LENS))
ARCSEC = np.pi / 648_000
AXIS = 0.2 * (torch.arange(64) - 31.5)
X = AXIS.repeat(64)
Y = AXIS.repeat_interleave(64)
PSF_MATRIX = 0.5 ** ((2 * (AXIS - AXIS[:, None]) / 0.87) ** 2)
PSF_MATRIX /= PSF_MATRIX[32].sum()
FLUX = 6900 * 10 ** (0.4 * 4.63)
VARIANCE = 276 * 10 ** (0.4 * 6.93) + 46_000


def to_tensors(*arrays):
    return [torch.as_tensor(np.asarray(array), dtype=torch.float32) for array in arrays]


@torch.compile(dynamic=True)
def compute_deflection(table, x, y):
    alpha_x, alpha_y = func.physical_deflection_angle_nfw(
        *table[:, :, None], DENSITY, LENS_DISTANCE, x, y, s=1e-5
    )
    return DISTANCE_RATIO * alpha_x.sum(0), DISTANCE_RATIO * alpha_y.sum(0)


@torch.compile(dynamic=True)
def compute_brightness(table, k, x, y):
    return func.brightness_sersic(*table[:, :, None], x, y, k[:, None], 1e-4).sum(0)


def compute_concentration(mass):
    return np.polyval(
        [5.32e-7, -2.89237e-5, 3.66e-4, 1.636e-2, -1.5093, 37.5153], np.log(0.68 * mass)
    )


def draw_subhaloes(radius, f_sub, beta, rng):
    host_mass = 10**12.09 * (2998**2 * radius * ARCSEC / (4 * np.pi * DISTANCE_RATIO)) ** 1.74
    x = (
        2
        * radius
        * ARCSEC
        * LENS_DISTANCE
        * compute_concentration(host_mass)
        / np.cbrt(host_mass / (800 / 3 * np.pi * DENSITY))
    )
    enclosed_mass = host_mass * (np.log(x / 2) + np.arccosh(1 / x) / np.sqrt(1 - x**2))
    log_mass_range = np.log(host_mass / 1e9)
    count = max(
        rng.poisson(
            f_sub
            * enclosed_mass
            / 1e7
            * exprel(beta * log_mass_range)
            / exprel((beta + 1) * log_mass_range)
        ),
        2,
    )
    mass = 1e7 * (1 + rng.random(count) * np.expm1(beta * log_mass_range)) ** (1 / beta)
    position = 2 * radius * np.sqrt(rng.random(count)) * np.exp(2j * np.pi * rng.random(count))
    return np.array([position.real, position.imag, mass, compute_concentration(mass)])


def simulate_image(f_sub, beta, rng):
    radius, q, angle = rng.uniform([1, 0.5, 0], [1.5, 0.99, np.pi])
    alpha_x, alpha_y = func.reduced_deflection_angle_sie(
        0.0, 0.0, *to_tensors(q, angle, radius), X, Y
    )
    haloes = draw_subhaloes(radius, f_sub, beta, rng)
    for batch in to_tensors(*np.array_split(haloes, haloes.shape[1] // 1024 + 1, axis=1)):
        subhalo_x, subhalo_y = compute_deflection(batch.contiguous(), X, Y)
        alpha_x = alpha_x + subhalo_x
        alpha_y = alpha_y + subhalo_y
    count = rng.integers(5, 51)
    index = 2.5 + 0.5 * ndtri(rng.uniform(ndtr(-3.4), 1, count))
    size = 0.5 + 0.3 * ndtri(rng.uniform(ndtr(-1.5), 1, count))
    shape = rng.uniform(0.5, 0.99, count), rng.uniform(0, np.pi, count), index, size, index
    (table,) = to_tensors([*rng.normal(0, 0.1, (2, count)), *shape])
    _, _, q, _, n, size, intensity = table  # views of its rows
    k = k_sersic(n)
    intensity[:] = FLUX / count * k ** (2 * n) / torch.exp(k + torch.lgamma(2 * n + 1))
    intensity /= np.pi * q * size**2
    noise_free = (
        0.04
        * PSF_MATRIX
        @ compute_brightness(table, k, X - alpha_x, Y - alpha_y).view(64, 64)
        @ PSF_MATRIX.T
    )
    return noise_free + torch.randn(64, 64) * torch.sqrt(VARIANCE + noise_free)


for line in sys.stdin:
    workload, count, seed = line.split()
    rng = np.random.default_rng(int(seed))
    start = process_time()
    for _ in range(int(count)):
        theta = rng.uniform([0.001, -1.5], [0.2, -0.5]) if workload == "prior" else (0.05, -0.9)
        assert simulate_image(*theta, rng).isfinite().all()
    print((process_time() - start) / int(count), flush=True)
