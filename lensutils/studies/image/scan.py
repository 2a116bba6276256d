"""The summary, the map and the figure of a search for one subhalo."""

import io

import numpy as np
from astropy.io import fits
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure

from lensutils.core.plotting import GREEN, book_style, create_panels, render_png, show_map
from lensutils.core.reporting import Report
from lensutils.imaging.cutouts import LensImage
from lensutils.modelling.real_lens.outputs.files import embed_plane
from lensutils.modelling.real_lens.outputs.summary import compute_origin
from lensutils.modelling.real_lens.result import ImageFit
from lensutils.modelling.substructure.detection import SubhaloSearch
from lensutils.studies.lens_report import format_subhalo

_SUMMARY_FIELDS = (
    *("detected", "x", "y", "mass", "concentration", "mass_within_1kpc"),
    *("significance", "log_bayes_factor", "p_value", "residual_p_value"),
)


def add_subhalo(summary: Report, search: SubhaloSearch, fit: ImageFit) -> Report:
    """Return `summary` with the key `subhalo`, whose position is from the input's centre."""
    subhalo = {name: getattr(search, name) for name in _SUMMARY_FIELDS}
    subhalo["x"], subhalo["y"] = (compute_origin(fit) + (search.x, search.y)).tolist()
    return summary | {"subhalo": subhalo, "flags": [*summary["flags"], *search.flags]}


def encode_sensitivity(search: SubhaloSearch, fit: ImageFit, lens_image: LensImage) -> bytes:
    """Return sensitivity.fits, on the input's pixels and with its WCS."""
    hdus = fits.HDUList([fits.PrimaryHDU(embed_plane(fit, search.sensitivity), lens_image.wcs)])
    for name, plane in (
        ("DETECTION", search.detection_limit),
        ("SIGNIFICANCE", search.significance_map),
    ):
        hdus.append(fits.ImageHDU(embed_plane(fit, plane), lens_image.wcs, name))
    for name in "PRIMARY", "DETECTION":
        hdus[name].header["BUNIT"] = "solMass"
        hdus[name].header["COMMENT"] = (
            "M200c of an NFW halo of twice the concentration of Duffy 2008."
        )
    content = io.BytesIO()
    hdus.writeto(content)
    return content.getvalue()


def encode_figure(search: SubhaloSearch, fit: ImageFit) -> bytes:
    """Return scan.png."""
    return render_png(_plot_search(search, fit))


@book_style
def _plot_search(search: SubhaloSearch, fit: ImageFit) -> Figure:
    figure, panels = create_panels(2, 2, 6.8)
    observation = fit.observation
    size = len(observation.image)
    margin = max(size // 2 - int(1.1 * fit.mask_radius / observation.pixel_scale), 0)
    region = np.s_[margin : size - margin, margin : size - margin]
    max_significance = max(5, np.nanmax(search.significance_map))
    unit = "log₁₀ M200c / Msun"
    mass_norm = Normalize(8, 12)
    maps = [
        (observation.image, "Data less the galaxy", None, Normalize(0, fit.arcs.max())),
        (search.significance_map, "Linear scan", "σ", CenteredNorm(0, max_significance)),
        (np.log10(search.detection_limit), "Lowest mass detected", unit, mass_norm),
        (
            np.log10(search.sensitivity),
            "Also located to 0.1″ (grey: over 10¹² Msun)",
            unit,
            mass_norm,
        ),
    ]
    style = {"markersize": 14, "fillstyle": "none", "markeredgewidth": 1.5, "color": GREEN}
    for axes, (image, title, label, norm) in zip(panels, maps):
        show_map(axes, image[region], observation.pixel_scale, title, label, norm)
        axes.plot(
            search.x, search.y, "o" if search.detected else "s", scalex=False, scaley=False, **style
        )
    figure.suptitle(f"Subhalo (green): {format_subhalo(vars(search))}", size=10)
    return figure
