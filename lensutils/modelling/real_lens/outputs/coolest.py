"""A fit in the COOLEST format, in the axes of its window, whose +y stands for north."""

from typing import Any

import numpy as np
from coolest.template import lazy as coolest
from coolest.template.standard import COOLEST

from lensutils.imaging.cutouts import LensImage
from lensutils.imaging.observation import make_pixel_grid
from lensutils.modelling.macro_model import MULTIPOLE_NAMES
from lensutils.modelling.real_lens.outputs.summary import get_sky_position
from lensutils.modelling.real_lens.result import ImageFit
from lensutils.physics.lens import Array

_SOURCE_PIXELS_PER_WIDTH = 6  # the splines' knots are at least a fifth of a width apart
_MAX_SOURCE_SIZE = 600  # pixels along each axis
_PARAMETERS_BY_COOLEST_NAME = {
    "theta_E": "einstein_radius",
    "gamma": "slope",
    "q": "axis_ratio",
    "phi": "angle",
    "center_x": "x0",
    "center_y": "y0",
    "gamma_ext": "shear",
    "phi_ext": "shear_angle",
}


def export_coolest(
    fit: ImageFit, lens_image: LensImage | None, z_lens: float | None, z_source: float | None
) -> tuple[dict[str, bytes], dict[str, Array]]:
    """Return the JSON documents and the images that they refer to, both by file name."""
    observation = fit.observation
    source, source_limits = _render_source(fit)
    images = {
        "coolest_source.fits": source,
        "coolest_arcs.fits": observation.image,
        "coolest_noise.fits": observation.sigma,
        "coolest_psf.fits": observation.psf,
    }

    def make_grid(file_name: str) -> coolest.PixelatedRegularGrid:
        half_height, half_width = np.multiply(images[file_name].shape, observation.pixel_scale / 2)
        limits = (-half_width, half_width), (-half_height, half_height)
        return coolest.PixelatedRegularGrid(**_describe_grid(file_name, images[file_name], *limits))

    position = get_sky_position(fit, lens_image)
    metadata: dict[str, Any] = {
        "code": "lensutils",
        "image_units": (lens_image and lens_image.unit) or "those of the input image",
        "has_sky_position": position is not None,
        "position_angle_of_y_axis": lens_image and lens_image.position_angle(np.pi / 2),
        "flags": fit.flags,
    }
    if fit.model.multipoles:
        metadata["omitted_multipoles"] = {n: _get_best_value(fit, n) for n in MULTIPOLE_NAMES}

    def encode_model(z_mass: float | None, source_galaxy: coolest.Galaxy, **extra: bool) -> bytes:
        noise = coolest.NoiseMap(make_grid("coolest_noise.fits"))
        psf = coolest.PixelatedPSF(make_grid("coolest_psf.fits"))
        model = COOLEST(
            "MAP",
            coolest.CoordinatesOrigin(*(f"{degrees:.9f}d" for degrees in position or (0, 0))),
            coolest.LensingEntityList(*_make_mass_entities(fit, z_mass), source_galaxy),
            coolest.Observation(make_grid("coolest_arcs.fits"), noise=noise),
            coolest.Instrument(observation.pixel_scale, psf=psf),
            metadata=metadata | extra,
        )
        return model.to_JSON(indent=2, exclude_keys=model.exclude_keys).encode()

    galaxy = coolest.Galaxy("source", z_source, coolest.LightModel("PixelatedRegularGrid"))
    source_grid = _describe_grid("coolest_source.fits", source, source_limits, source_limits)
    galaxy.light_model[0].parameters["pixels"].set_grid(**source_grid)
    # lenstronomy tells the lens from the source by their redshifts, so both need one.
    z_near = z_lens or (z_source or 2.0) / 4
    dark_galaxy = coolest.Galaxy("source", z_source or 4 * z_near)
    is_placeholder = not (z_lens and z_source)
    documents = {
        "coolest.json": encode_model(z_lens, galaxy),
        "coolest_mass.json": encode_model(
            z_near, dark_galaxy, placeholder_redshifts=is_placeholder
        ),
    }
    return documents, images


def _render_source(fit: ImageFit) -> tuple[Array, tuple[float, float]]:
    """Return the source on a grid whose x and y limits are equal, since `coolest` swaps them."""
    rays = np.array(fit.lens.trace(*fit.observation.grid))
    brightness = abs(fit.source.brightness(*rays))
    rays = rays[:, brightness > 1e-4 * brightness.max()]
    low = float(rays.min() - fit.source.width)
    high = float(rays.max() + fit.source.width)
    size = min(int(_SOURCE_PIXELS_PER_WIDTH * (high - low) / fit.source.width), _MAX_SOURCE_SIZE)
    x, y = np.add(make_pixel_grid((size, size), (high - low) / size), (low + high) / 2)
    return fit.observation.pixel_scale**2 * fit.source.brightness(x, y), (low, high)


def _describe_grid(
    file_name: str, image: Array, x_limits: tuple[float, float], y_limits: tuple[float, float]
) -> dict:
    """Return the arguments of a COOLEST grid."""
    row_count, column_count = image.shape
    return {
        "fits_path": file_name,
        "field_of_view_x": tuple(map(float, x_limits)),
        "field_of_view_y": tuple(map(float, y_limits)),
        "num_pix_x": column_count,
        "num_pix_y": row_count,
        "check_fits_file": False,
    }


def _make_mass_entities(
    fit: ImageFit, z_lens: float | None
) -> tuple[coolest.Galaxy, coolest.MassField]:
    """Return the lens and the shear. A second deflector is the lens's second profile."""
    profiles = ["PEMD"] if fit.peak.model.deflector is None else ["PEMD", "PEMD"]
    galaxy = coolest.Galaxy("lens", z_lens, mass_model=coolest.MassModel(*profiles))
    shear = coolest.MassField("shear", z_lens, coolest.MassModel("ExternalShear"))
    parameters = galaxy.mass_model[0].parameters | shear.mass_model[0].parameters
    for coolest_name, parameter in parameters.items():
        _set_posterior(parameter, fit, _PARAMETERS_BY_COOLEST_NAME[coolest_name])
    if fit.peak.model.deflector is not None:
        parameters = galaxy.mass_model[1].parameters
        _set_posterior(parameters["theta_E"], fit, "deflector_einstein_radius")
        x, y = fit.peak.model.deflector
        for name, value in {"gamma": 2, "q": 1, "phi": 0, "center_x": x, "center_y": y}.items():
            parameters[name].set_point_estimate(float(value))
            parameters[name].fix()
    return galaxy, shear


def _set_posterior(parameter: Any, fit: ImageFit, name: str) -> None:
    """Give a COOLEST `parameter` the MAP value and the statistics of the fit's parameter `name`."""
    value = _get_best_value(fit, name)
    samples = fit.samples[name]
    if name.endswith("angle"):  # COOLEST uses degrees from +y, from −90 to 90
        offsets = (samples - value + np.pi / 2) % np.pi - np.pi / 2
        value = np.degrees(value) - 90
        samples = value + np.degrees(offsets)
    parameter.set_point_estimate(float(value))
    statistics = [samples.mean(), *np.percentile(samples, (50, 16, 84))]
    parameter.set_posterior(coolest.PosteriorStatistics(*map(float, statistics)))


def _get_best_value(fit: ImageFit, name: str) -> float:
    return fit.model.to_parameters(fit.best[None])[name].item()
