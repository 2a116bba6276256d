# %% [markdown]
# # Your file
#
# **Does lensutils read my file correctly?** `lensutils inspect` shows in seconds how it interprets a FITS image of a lens, or the particles of a simulated halo. Run it before a fit, because a misread noise map or point-spread function (PSF) biases everything that follows. `--json` prints the same report for programs.
#
# ```bash
# lensutils inspect lens.fits
# lensutils inspect euclid.fits --band VIS
# lensutils inspect 'two_chips.fits[SCI,2]' --psf 'stpsf.fits[DET_SAMP]'
# lensutils inspect data.fits --noise weights.fits --noise-kind inverse-variance --psf psf.fits --pixel-scale 0.05
# lensutils inspect cutout_140.hdf5 --z-source 0.6
# lensutils run your_file -p file lens.fits
# ```
#
# The last command runs this page on your file, with the parameters below. If you give no file, the page writes a mock observation and inspects that.

# %% tags=["parameters"]
from lensutils.workflow import Count, IndexOrName, Positive

file: str = None
z_source: Positive = None  # for particles; 0.6 by default

extension: IndexOrName = None  # the image's HDU, if there are several
band: str = None  # the band, if there are several
noise: str = None  # FILE or FILE[EXT], instead of the image's own noise extension
noise_kind: str = None  # sigma, variance, inverse-variance or relative
psf: str = None  # FILE or FILE[EXT], instead of the image's own PSF extension
psf_oversampling: Count = None
pixel_scale: Positive = None  # in arcsec, instead of the WCS's
mask: str = None  # a file that is true where a pixel is used

profile: str = "standard"
root: str = None

# %% tags=["remove-cell"]
from lensutils.workflow import convert_parameters

convert_parameters(globals())

# %%
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from lensutils import PowerLaw, observe
from lensutils.core import make_table
from lensutils.imaging import write_observation
from lensutils.mocks import clumpy_galaxy

if file is None:
    print("No file was given, so this one is a mock.")
    rng = np.random.default_rng(0)
    directory = TemporaryDirectory()
    mock = observe(PowerLaw(1.1, axis_ratio=0.8), clumpy_galaxy(rng), rng).observation
    file = Path(directory.name, "mock.fits")
    write_observation(file, mock)

# %%
from lensutils.studies.image import format_inspection, inspect_file

report = inspect_file(
    file,
    z_source,
    extension=extension,
    band=band,
    noise=noise,
    noise_kind=noise_kind,
    psf=psf,
    psf_oversampling=psf_oversampling,
    pixel_scale=pixel_scale,
    mask=mask,
)
make_table([{"What": name, "Read as": text} for name, text in format_inspection(report).items()])

# %% [markdown]
# ## Images
#
# The report has one line for each FITS extension, which says what it was used for, and a note for each correction. Check the two lines on blank sky: with a correct noise map of independent pixels, the scatter over σ is near 1 and the correlation of neighbouring pixels is near 0. An image may be gzipped or tile-compressed, and up to 2,000 pixels a side. A larger image, noise map, PSF or mask is refused from its header.
#
# ### Choosing an extension
#
# The image, the noise, the PSF and the mask are each found by role, in the image's file or in the file that `--noise`, `--psf` or `--mask` names. `FILE[EXT]` selects any extension for any role, by its number, its name or `NAME,VERSION`; quote it in the shell. `--band` selects a band by its name, or a cube's plane by its number. Where two extensions fit, they are listed and the file is refused.
#
# | Layout | Image | Noise | PSF | Bad-pixel flags |
# |---|---|---|---|---|
# | HST | `SCI` | `ERR`, or else `WHT`, of the same `EXTVER` | a file | any bit of `DQ` |
# | JWST | `SCI` | `ERR` | a file | `DO_NOT_USE` and `NON_SCIENCE` in `DQ` |
# | Euclid | `VIS_FLUX` or `VIS_BGSUB`, and so for each band | `VIS_RMS` | `VIS_PSF` | `VIS_FLAG`, except `STARSIGNAL` and `OBJECTS` |
# | Rubin and HSC | `IMAGE`, in `EXTNAME` or `EXTTYPE` | `VARIANCE` | a file | the named bits of `MASK`, except those that describe a valid pixel, such as `DETECTED`, `BRIGHT_OBJECT` and `INEXACT_PSF` |
# | Legacy Surveys | `IMAGETYP` is `IMAGE`; a cube, or one extension for each band | `INVVAR` | a file with a `BAND` for each extension | the band's `SATUR` and `ALLMASK` in `MASKBITS` |
# | astrocut | the original names, in `O_EXT_NM` | | | |
# | astropy's `CCDData` | the primary HDU | `UNCERT`, of the kind in `UTYPE` | `PSFIMAGE` | `MASK` |
# | Others | `SCI`, or the only image without another role | `ERR`, `ERROR`, `SIGMA`, `RMS` or `NOISE`; `VAR` or `VARIANCE`; `IVAR` or `INVVAR`; `WHT` or `WEIGHT` | `PSF` | `DQ` or `FLAGS` |
#
# A noise map, PSF or mask may also be a `.npy` or `.npz` file. A noise map without one of these names is read as the standard deviation σ of each pixel, unless `--noise-kind` says otherwise.
#
# ### The PSF
#
# The PSF is normalised, centred on its centroid and resampled to the image's pixels. The result is an *effective PSF*: the fraction of a point source's flux in each pixel, which includes the blurring by a pixel's area exactly once. `--psf-oversampling` overrides its header.
#
# | Its header has | It is read as |
# |---|---|
# | no scale | on the image's pixels |
# | `PIXELSCL`, `PIXSCALE`, `PIXSCL` or a WCS | the flux in pixels of that size, which is integrated over the image's pixels if the scales differ by over 2% |
# | `OVERSAMP` | an effective PSF, which already includes the pixel's area and is interpolated |
# | STPSF's extensions | `DET_DIST` or `DET_SAMP` if it has the image's scale; otherwise the oversampled optics, integrated over the image's pixels |
# | STScI's library format | its most typical plane, an effective PSF with 4 samples per detector pixel: 0.04″ for WFC3/UVIS, 0.05″ for ACS/WFC, and otherwise the image's |
#
# The PSF is not rotated, so it must have the image's orientation.
#
# ### What reading corrects
#
# | Problem | Correction |
# |---|---|
# | Bad pixels | Flagged pixels, those that are not finite, and those whose σ is not finite and positive are masked and counted. |
# | Masks | A `--mask` is true where a pixel is used, unless it is one of the flag extensions above. A plain `MASK` extension beside the image marks bad pixels if it is nonzero on up to 15% of the image's centre, and used pixels if on over 75%; in between it is refused. |
# | Padding | Constant regions, and values such as −9999 that lie 50σ below the sky, are masked. |
# | Sky level | A constant above 0.5σ is subtracted if the outer half of the image is flat. A galaxy's wings are left to the fit. |
# | The noise's scale | Blank sky is measured from differences of pixels, in the flatter half of the image. Drizzled images, which combine resampled exposures, have correlated neighbouring pixels, and often scatter by 0.7σ. A σ that is 3 to 10 times the scatter is rescaled to it, and so is a weight map of any scale, since some hold exposure times. Any other map that is off by over a factor of 3 is refused, as is one that would match as another kind; `--noise-kind relative` accepts and rescales it. |
# | Poisson noise | If σ does not rise on bright pixels, their Poisson noise is added from `BUNIT`, `GAIN` and `EXPTIME`. Where those do not give the electrons per unit, as for a calibrated flux, a note says that it is missing. |
# | Scale and orientation | They come from a celestial WCS, as a CD matrix or as CDELT with PC, or the scale alone from `PIXSCALE`. North is equatorial, at the image's centre, also for a galactic or ecliptic WCS. Pixels must be square to 2%. Lookup tables are ignored, and so are SIP terms that `CTYPE` does not declare. |
#
# In Python, `read_lens_image(path).observation()` gives what [`fit_image`](your_lens.ipynb) takes.
#
# ## Particles
#
# For a halo's particles, such as an Illustris or IllustrisTNG cutout, the report gives the centre and an [Einstein radius](#primer-lens-equation) for the projection along each axis. The centre is the densest point, which is found correctly even if the halo crosses the periodic edge of the simulation's box. Each Einstein radius is that of a circle about the centre, with the particles treated as point masses. Smoothing them, as [Your halo](your_halo.ipynb) does, lowers it a little.
