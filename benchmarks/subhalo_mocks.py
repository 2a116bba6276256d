"""Mock lenses with the systematic errors of real images, and a fit that starts near the truth."""

import numpy as np
from scipy import ndimage

from lensutils import Geometry, Multipole, Observation, render
from lensutils.imaging.noise import compute_noise_sigma, compute_required_signal
from lensutils.imaging.psf import WFC3_PIXEL_SCALE, Psf, make_wfc3_psf
from lensutils.mocks.hst import BACKGROUND_VARIANCE
from lensutils.mocks.raw_cutouts import draw_mass
from lensutils.modelling.real_lens.cutout import PreparedCutout
from lensutils.modelling.real_lens.final_model import ModelOptions, fit_final_model
from lensutils.modelling.real_lens.fit import DEFAULT
from lensutils.modelling.real_lens.lens_light import fit_lens_light
from lensutils.modelling.real_lens.map_estimate import find_map_estimate
from lensutils.modelling.real_lens.masked_data import LightSubtractedImage, MaskedData
from lensutils.modelling.real_lens.prior import GalaxyMacroModel
from lensutils.modelling.real_lens.result import ImageFit
from lensutils.modelling.real_lens.spline_evidence import SplineEvidence
from lensutils.physics.light import Sersic

GEOMETRY = Geometry(0.2, 0.6)
SIZE = 121  # pixels
PSF_WIDTH_RMS = 0.1
PSF_ELLIPTICITY_RMS = 0.03  # of each component
MULTIPOLE_RMS = 0.01
CONTAMINANTS = "satellite", "dust", "cosmic ray", "multipoles"
DRIZZLE_KERNEL = 0.17, 0.97, 0.17  # unit variance, and a correlation of 0.33


def draw_psf(rng):
    """Return WFC3's PSF with a random width and ellipticity."""
    psf = make_wfc3_psf()
    first, second = rng.normal(0, PSF_ELLIPTICITY_RMS, 2)
    stretch = rng.normal(1, PSF_WIDTH_RMS) * np.array([[1 + first, second], [second, 1 - first]])
    matrix = np.linalg.inv(stretch)
    centre = (np.array(psf.values.shape) - 1) / 2
    values = ndimage.affine_transform(psf.values, matrix, centre - matrix @ centre)
    return Psf(values, psf.oversampling)


def add_contaminant(scene, arcs, contaminant, rng):
    """Return `scene` with a massless satellite, dust or a cosmic ray on the bright arcs."""
    row, column = rng.choice(np.argwhere(arcs > 0.3 * arcs.max())) + rng.uniform(-0.5, 0.5, 2)
    rows, columns = np.indices(scene.shape)
    distance = np.hypot(rows - row, columns - column)
    if contaminant == "satellite":
        return scene + 0.3 * arcs.max() * np.exp(-np.hypot(distance, 1.5) / 2 + 0.75)
    if contaminant == "dust":
        return scene - 0.3 * arcs * np.exp(-((distance / 3) ** 2) / 2)
    return scene + 0.3 * arcs.max() * (distance < 2) * (abs(rows - row) < 0.5)


def simulate_lens(seed, galaxies, signal_to_noise, perturber=None, contaminant=None):
    """Return the observation, the arcs and the macro-model's parameters; odd seeds are drizzled.

    `contaminant` is one of `CONTAMINANTS`. A `perturber` changes the noise's realisation.
    """
    rng = np.random.default_rng(seed)
    psf = draw_psf(rng)
    mass, shear = draw_mass(rng, *rng.normal(0, 0.02, 2))
    radius = mass.einstein_radius
    lens = mass + shear
    for order in 3, 4:
        amplitude = rng.normal(0, MULTIPOLE_RMS)
        lens += Multipole(order, amplitude, rng.uniform(0, np.pi), radius, mass.x0, mass.y0)
    for order in (5, 6) if contaminant == "multipoles" else ():
        lens += Multipole(order, MULTIPOLE_RMS, rng.uniform(0, np.pi), radius, mass.x0, mass.y0)
    offset = radius * rng.uniform(0, 0.3) * np.exp(2j * np.pi * rng.uniform())
    galaxy = galaxies[int(rng.integers(len(galaxies)))]
    source = galaxy.make_stamp(1, 0.15, rng.uniform(0, 2 * np.pi), offset.real, offset.imag)

    def render_scaled(lens, light, peak_signal_to_noise):
        image = render(lens, light, (SIZE, SIZE), WFC3_PIXEL_SCALE, psf, oversampling=3)
        peak = compute_required_signal(peak_signal_to_noise, BACKGROUND_VARIANCE)
        return image * peak / image.max()

    arcs = render_scaled(lens if perturber is None else lens + perturber, source, signal_to_noise)
    bulge = Sersic(1, rng.uniform(0.5, 1), rng.uniform(3, 5), mass.axis_ratio, mass.angle)
    envelope = Sersic(1, 2, 1.5, mass.axis_ratio, mass.angle + rng.normal(0, 0.3))
    scene = arcs + render_scaled(None, bulge + envelope, rng.uniform(100, 160))
    if contaminant not in (None, "multipoles"):
        scene = add_contaminant(scene, arcs, contaminant, rng)
    noise = rng.standard_normal((2, *scene.shape))[int(perturber is not None)]
    if seed % 2:
        noise = ndimage.convolve(noise, np.outer(DRIZZLE_KERNEL, DRIZZLE_KERNEL), mode="wrap")
    sigma = compute_noise_sigma(scene, BACKGROUND_VARIANCE)
    kernel = make_wfc3_psf().sample_kernel()
    names = "einstein_radius", "slope", "axis_ratio", "angle", "x0", "y0"
    truth = {name: getattr(mass, name) for name in names}
    truth |= {"shear": shear.strength, "shear_angle": shear.angle}
    return Observation(scene + sigma * noise, sigma, kernel, WFC3_PIXEL_SCALE), arcs, truth


def fit_from_truth(observation, arcs, truth, seed):
    """Run the last stage of `fit_image`, without its search or its posterior samples.

    The lens starts about 0.01 from the truth in each coordinate. The true arcs set the mask, and
    are subtracted for the first fit of the lens light.
    """
    cutout = PreparedCutout.from_observation(observation, (SIZE // 2, SIZE // 2), reach=4.0)
    galaxy = fit_lens_light(
        observation.with_data(observation.image - arcs, observation.sigma).binned(2)
    )
    cutout = cutout.remeasure_sky(galaxy, arcs)
    inflated = cutout.noise_inflated
    galaxy = fit_lens_light(inflated.with_data(inflated.image - arcs, inflated.sigma), galaxy)
    radius = np.hypot(*observation.grid)
    outermost = np.quantile(radius[arcs > 0.15 * arcs.max()], 0.98)
    mask = radius < outermost + 0.4 * truth["einstein_radius"]
    data = MaskedData(LightSubtractedImage(inflated, galaxy), mask, arcs < observation.sigma / 3)
    model = GalaxyMacroModel(truth["einstein_radius"], 0.0)
    (point,) = model.to_points(truth)
    point += np.random.default_rng(seed).normal(0, 0.01, point.size)
    evidence = SplineEvidence(data, model.make_lens(point), DEFAULT.spline_counts[0])
    estimate = find_map_estimate(evidence, model, point, max_iterations=8)
    options = ModelOptions(observation)
    cutout, peak = fit_final_model(cutout, data, estimate, DEFAULT.spline_counts, options)
    return ImageFit(
        model=peak.model,
        points=peak.point[None],
        log_evidence=np.array([peak.solution.log_evidence]),
        window=cutout,
        peak=peak,
        candidates=[],
        rival_radii=[],
        drawn=None,
        input_observation=observation,
    )
