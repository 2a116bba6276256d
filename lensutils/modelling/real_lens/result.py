"""The result of `fit_image`: the posterior, the model images and the warning flags."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lensutils.core.output_directory import OutputDirectory
from lensutils.core.settings import hash_settings
from lensutils.core.validation import check_choice, check_type, convert_float
from lensutils.imaging.cutouts import LensImage
from lensutils.imaging.observation import Observation
from lensutils.modelling.macro_model import Parameters
from lensutils.modelling.posterior import Posterior
from lensutils.modelling.real_lens.cutout import PreparedCutout
from lensutils.modelling.real_lens.flags import collect_flags, measure_counter_images
from lensutils.modelling.real_lens.map_estimate import MapEstimate
from lensutils.modelling.real_lens.outputs import FILE_NAMES
from lensutils.modelling.real_lens.sampling import PosteriorSamples
from lensutils.modelling.real_lens.search import Candidate
from lensutils.modelling.real_lens.source_properties import (
    SOURCE_PROPERTIES,
    measure_source_extent,
    sample_source_properties,
)
from lensutils.modelling.real_lens.spline_evidence import WhitenedSplineSource
from lensutils.modelling.size import Extent
from lensutils.physics.lens import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from lensutils.physics.cosmology import Geometry


@dataclass(frozen=True, eq=False)
class ImageFit(Posterior):
    """A posterior, with the source and the lens light at its maximum. Images cover the `window`.

    Parameters
    ----------
    model : the mass model and its prior.
    points : equally weighted samples in the model's coordinates, one in each row.
    log_evidence : ln E of each sample, relative to an image without a source, before the error
        from the source's prior is added to the sample.
    window : the square cutout around the lens, with its measured noise.
    peak : the maximum a posteriori lens and source.
    candidates : the lenses that the initial search fitted, best first.
    rival_radii : the Einstein radii of other lenses that fit about as well, in arcsec.
    drawn : the samples, with the sampler's `method` and `effective_sample_size`.
    input_observation : the whole image, as `fit_image` received it.
    """

    window: PreparedCutout = field(repr=False)
    peak: MapEstimate = field(repr=False)
    candidates: list[Candidate] = field(repr=False)
    rival_radii: list[float] = field(repr=False)
    drawn: PosteriorSamples = field(repr=False)
    input_observation: Observation = field(repr=False)

    @property
    def best(self) -> Array:
        """The maximum a posteriori point, in the model's coordinates."""
        return self.peak.point

    @property
    def source(self) -> WhitenedSplineSource:
        """The source's surface brightness, in the image's unit per arcsec²."""
        return self.peak.solution.source

    @cached_property
    def source_extent(self) -> Extent:
        """The centre and the half-light radius of `source`, in arcsec."""
        return measure_source_extent(self.source)

    @cached_property
    def source_samples(self) -> Parameters:
        """Samples of "magnification", "source_flux" (image's unit) and "source_size" (arcsec)."""
        return sample_source_properties(self.peak, self.points, self.mask_radius)

    @cached_property
    def arcs(self) -> Array:
        """The image of the lensed source, in the image's unit."""
        return self.window.psf.render_arcs(self.lens, self.source)

    @cached_property
    def lens_light(self) -> Array:
        """The image of the lens galaxy, the sky and any bright neighbour, in the image's unit."""
        light = self.peak.render_lens_light(self.window.input_observation)
        return light + self.window.neighbour_light

    @cached_property
    def observation(self) -> Observation:
        """The data without the lens light, with the mask that was used."""
        original = self.window.input_observation
        fitted = self.peak.evidence.data.psf.observation
        subtracted = original.with_data(original.image - self.lens_light, original.sigma)
        return subtracted.with_mask(fitted.values_at(fitted.mask, *original.grid) & original.mask)

    @property
    def mask_radius(self) -> float:
        """The largest distance of a used pixel from the origin, in arcsec."""
        return float(np.hypot(*self.observation.grid)[self.observation.mask].max())

    @property
    def bin_factor(self) -> int:
        """The width of a fitted pixel, in input pixels."""
        fitted = self.peak.evidence.data.psf.observation
        return round(fitted.pixel_scale / self.observation.pixel_scale)

    @property
    def residuals(self) -> Array:
        """The data minus the model on every pixel, in units of the input's sigma."""
        return (self.observation.image - self.arcs) / self.observation.sigma

    @property
    def degrees_of_freedom(self) -> float:
        """The number of used pixels, minus the effective number of parameters."""
        return self.observation.mask.sum() - self.peak.evidence.parameter_count - self.best.size

    @property
    def reduced_chi2(self) -> float:
        """χ² per degree of freedom, with the input's sigma."""
        return float((self.residuals[self.observation.mask] ** 2).sum() / self.degrees_of_freedom)

    @cached_property
    def counter_images(self) -> float:
        """The significance of the counter-images, in σ."""
        return measure_counter_images(self.peak)

    @cached_property
    def flags(self) -> list[str]:
        """Warnings about the fit; empty if there are none."""
        return collect_flags(self)

    def interval(self, name: str, level: float = 0.6827) -> tuple[float, float, float]:
        """Summarise the marginal posterior of a parameter, or of a property of the source.

        Parameters
        ----------
        name : a key of `samples` or of `source_samples`, such as "slope" or "magnification".
        level : the probability inside the central interval.

        Returns
        -------
        The median, and the lower and upper ends of the interval.
        """
        check_choice("name", name, [*self.samples, *SOURCE_PROPERTIES])
        if name in self.samples:
            return super().interval(name, level)
        level = convert_float("level", level, low=0, high=1, bounds="()")
        quantiles = 0.5, (1 - level) / 2, (1 + level) / 2
        # Hazen's plotting positions are the quantiles at which the few samples were drawn.
        median, low, high = np.quantile(self.source_samples[name], quantiles, method="hazen")
        return float(median), float(low), float(high)

    def plot(self) -> "Figure":
        """Return a figure of the data, the model, the residuals and the source, as in fit.png."""
        from lensutils.modelling.real_lens.outputs.plots import plot_image_fit

        return plot_image_fit(self)

    def save(
        self,
        directory: str | Path,
        read: LensImage | None = None,
        geometry: "Geometry | None" = None,
    ) -> None:
        """Write the files that `lensutils fit` writes. Another fit's files are never replaced.

        Parameters
        ----------
        directory : the output directory, which is created if necessary.
        read : the fitted file, from `read_lens_image`; it adds the WCS and the sky's angles.
        geometry : the redshifts, which add the Einstein mass and sizes in kpc.
        """
        from lensutils.modelling.real_lens.outputs.files import export_fit
        from lensutils.modelling.real_lens.outputs.summary import summarise_fit

        check_type("directory", directory, str, Path)
        key = hash_settings(self.points.tolist())
        output = OutputDirectory(Path(directory).expanduser(), key, FILE_NAMES, "`directory`")
        output.check_writable()
        summary = summarise_fit(self, read, geometry)
        redshifts = (None, None) if geometry is None else (geometry.z_lens, geometry.z_source)
        output.write(summary, export_fit(self, read, geometry, redshifts))
