"""Measures of the bias of a fit to a mock, against the true lens and source."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lensutils.diagnostics.spectra import compute_power_spectrum
from lensutils.mocks.hst import Mock
from lensutils.modelling.fit import Fit
from lensutils.modelling.size import Extent, measure_extent
from lensutils.physics import transformation
from lensutils.physics.images import Images, find_images
from lensutils.physics.lens import Array, Lens
from lensutils.physics.light import Light

# Bins in cycles per arcsec, up to the Nyquist frequency of an image and beyond it for a source.
IMAGE_FREQUENCY_EDGES = np.geomspace(0.24, 12.5, 11)
SOURCE_FREQUENCY_EDGES = np.geomspace(0.38, 25.0, 11)
_SOURCE_SIZE = 256  # pixels
_SOURCE_PIXEL_SCALE = 0.01  # arcsec
_ARC_THRESHOLD = 3  # σ, in the noise-free image
_MIN_KAPPA = 1e-3  # keeps ln κ finite where a map is empty


def compute_bin_centres(edges: Array) -> Array:
    """Return the geometric mean of each pair of adjacent `edges`."""
    return np.sqrt(edges[1:] * edges[:-1])


@dataclass(frozen=True, eq=False)
class Comparison:
    """A fit compared with the truth. Pairs are ordered (true, fitted).

    Parameters
    ----------
    fit : the fit to the mock's observation.
    true : the lens with which the mock was made.
    mock : the simulated observation, with its source and noise-free image.
    """

    fit: Fit
    true: Lens
    mock: Mock

    @cached_property
    def arcs(self) -> np.ndarray:
        """The mask of fitted pixels in which the noise-free image is above 3σ."""
        observation = self.fit.observation
        return observation.mask & (self.mock.noise_free > _ARC_THRESHOLD * observation.sigma)

    @property
    def arc_residual(self) -> float:
        """The rms of the residuals over the arcs, in σ."""
        return float(np.sqrt(np.mean(self.fit.reconstruction.residuals[self.arcs] ** 2)))

    @property
    def sources(self) -> tuple[Light, Light]:
        """The true and the reconstructed source."""
        return self.mock.source, self.fit.reconstruction.source

    @cached_property
    def extents(self) -> tuple[Extent, Extent]:
        """Each source's centre and half-light radius, in arcsec."""

        def measure_source(lens: Lens, source: Light) -> Extent:
            ray_x, ray_y = lens.trace(*self._arc_points)
            x, y = np.median([ray_x, ray_y], axis=1)
            return measure_extent(source, x, y, np.median(np.hypot(ray_x - x, ray_y - y)))

        true, fitted = map(measure_source, self._lenses, self.sources)
        return true, fitted

    @property
    def size_ratio(self) -> float:
        """The fitted source's half-light radius over the true one."""
        true, fitted = self.extents
        return fitted.radius / true.radius

    @cached_property
    def images(self) -> Images:
        """The true images of a point at the source's centre, excluding a central image."""
        centre, _ = self.extents
        x, _ = self.fit.observation.grid
        return find_images(self.true, centre.x, centre.y, x.max()).without_central()

    @property
    def pair_error(self) -> float:
        """The rms error of the delays between `images`, over their rms. NaN for one image."""
        true = self._true_delays
        fitted = transformation.compute_pair_delays(self.fit.lens, self.images)
        return float(np.linalg.norm(fitted - true) / np.linalg.norm(true)) if true.size else np.nan

    def delay_ratio(self, lens: Lens | None = None) -> float:
        """Compare fitted with true time delays between `images`.

        Parameters
        ----------
        lens : a posterior sample; by default the fit's best lens.

        Returns
        -------
        The least-squares ratio of fitted to true delays, or NaN for one image.
        """
        fitted = transformation.compute_pair_delays(lens or self.fit.lens, self.images)
        return transformation.compute_delay_ratio(fitted, self._true_delays)

    @property
    def arc_delay_error(self) -> float:
        """The rms error of the arrival time over the arcs, as a fraction of its true rms."""
        return transformation.compute_arc_delay_error(*self._lenses, self.images, *self._arc_points)

    @property
    def mass_sheet(self) -> tuple[float, float]:
        """The best mass-sheet factor, and the fraction of the rays' squared error it explains."""
        weights = self.mock.noise_free[self.arcs]
        return transformation.fit_mass_sheet(*self._lenses, *self._arc_points, weights)

    def measure_ray_errors(self, lens: Lens) -> tuple[float, Array]:
        """Compare where a lens and the true one trace the arcs, weighting by brightness.

        Parameters
        ----------
        lens : such as the fit's best lens.

        Returns
        -------
        The best mass-sheet factor, and the rms distance between the rays, in arcsec, after the
        best shift, the best mass-sheet transformation and the best cubic map of the source plane.
        """
        arguments = self.true, lens, *self._arc_points, self.mock.noise_free[self.arcs]
        factor, _ = transformation.fit_mass_sheet(*arguments)
        return factor, transformation.measure_ray_errors(*arguments)

    @cached_property
    def convergences(self) -> Array:
        """Both lenses' κ on the image's pixels."""
        maps = [lens.convergence(*self.fit.observation.grid) for lens in self._lenses]
        return np.maximum(maps, _MIN_KAPPA)

    @property
    def kappa_spectra(self) -> Array:
        """The power spectra of both lenses' ln κ, in arcsec², from 0.24 to 12.5 cycles/arcsec."""
        return self._compute_image_spectra(*np.log(self.convergences))

    @property
    def image_spectra(self) -> Array:
        """The power spectra of the masked data, model and residual, binned as `kappa_spectra`."""
        data = self.fit.observation.image * self.fit.observation.mask
        model = self.fit.reconstruction.model * self.fit.observation.mask
        return self._compute_image_spectra(data, model, data - model)

    @property
    def source_spectra(self) -> Array:
        """The power spectra of both sources' brightness, from 0.38 to 25 cycles/arcsec."""
        spectra = []
        for extent, source in zip(self.extents, self.sources):
            image = extent.render(source, _SOURCE_SIZE, _SOURCE_PIXEL_SCALE)
            spectra.append(
                compute_power_spectrum(image, _SOURCE_PIXEL_SCALE, SOURCE_FREQUENCY_EDGES)
            )
        return np.array(spectra)

    @property
    def _lenses(self) -> tuple[Lens, Lens]:
        return self.true, self.fit.lens

    @cached_property
    def _true_delays(self) -> Array:
        return transformation.compute_pair_delays(self.true, self.images)

    @cached_property
    def _arc_points(self) -> tuple[Array, Array]:
        x, y = self.fit.observation.grid
        return x[self.arcs], y[self.arcs]

    def _compute_image_spectra(self, *images: Array) -> Array:
        scale = self.fit.observation.pixel_scale
        spectra = [compute_power_spectrum(image, scale, IMAGE_FREQUENCY_EDGES) for image in images]
        return np.array(spectra)
