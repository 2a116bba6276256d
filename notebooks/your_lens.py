# %% [markdown]
# # Your lens
#
# **What does my image say about its lens, and what can it not say?** `lensutils fit` finds the lens in a FITS cutout that still holds the lens galaxy's light, and measures its mass model, its magnification and the source's flux and size, each with an interval. It also reports how different the mass could be without changing the image.
#
# ```bash
# lensutils fit lens.fits --out fits/lens
# lensutils fit data.fits --noise noise.fits --psf psf.fits --pixel-scale 0.05 --out fits/data
# lensutils fit lens.fits --multipoles --deflector 81 40 --prior slope 2.08 0.16 --out fits/complex
# lensutils fit survey/*.fits --redshifts redshifts.csv --out fits/survey
# lensutils run your_lens -p file lens.fits -p z_lens 0.21 -p z_source 0.52
# ```
#
# A fit needs the image, its noise, its pixel scale and its point-spread function (PSF), the image of a star. [Your file](your_file.ipynb) explains how they are read, and [Outputs of `fit`](../book/outputs.md) describes what is written. The last command above runs this chapter on your own file, with these parameters.

# %% tags=["parameters"]
from lensutils.workflow import Count, IndexOrName, Positive

file: str = None

extension: IndexOrName = None  # the image's HDU, if there are several
band: str = None  # one of the file's bands
noise: str = None  # a file, instead of the ERR extension
noise_kind: str = None  # sigma, variance, inverse-variance or relative
psf: str = None  # a file, instead of the PSF extension
psf_oversampling: Count = None
pixel_scale: Positive = None  # in arcsec, instead of the WCS's
mask: str = None  # a file that is true where a pixel is used
lens_light: bool = True  # False if it is already removed

multipoles: bool = False  # adds orders 3 and 4
deflector_column: float = None  # the pixel of a second mass, from 0
deflector_row: float = None
prior_name: str = None  # a parameter to give a Gaussian prior, such as slope
prior_mean: float = None
prior_sigma: Positive = None
z_lens: Positive = None  # both redshifts add the Einstein mass and sizes in kpc
z_source: Positive = None
output_directory: str = None  # for the files that the command writes

profile: str = "standard"
root: str = None

# %% tags=["remove-cell"]
from lensutils.workflow import convert_parameters

convert_parameters(globals())

# %% [markdown]
# ## One lens
#
# Without a file, we simulate one: a lensed galaxy behind a bright elliptical, with an unrelated neighbour and with noise that is correlated between pixels, as it is in combined exposures.

# %%
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from lensutils import Geometry, InputError, fit_image, read_lens_image
from lensutils.core import make_table
from lensutils.imaging import write_observation
from lensutils.mocks import simulate_raw_cutout
from lensutils.modelling.real_lens import DEFAULT, FAST, summarise_fit
from lensutils.studies import format_summary


def get_parameter_group(*names):
    """Return the values of parameters that belong together, or None if none is given."""
    values = tuple(globals()[name] for name in names)
    if 0 < values.count(None) < len(values):
        raise InputError(f"Give all of {', '.join(names)}, or none.")
    return None if None in values else values


deflector = get_parameter_group("deflector_column", "deflector_row")
prior = get_parameter_group("prior_name", "prior_mean", "prior_sigma")
priors = prior and {prior_name: (prior_mean, prior_sigma)}
redshifts = get_parameter_group("z_lens", "z_source")
geometry = redshifts and Geometry(*redshifts)
mock = None
if file is None:
    print("No file was given, so this one is a mock.")
    mock = simulate_raw_cutout(np.random.default_rng(1006), arc_signal_to_noise=20, drizzled=True)
    directory = TemporaryDirectory()
    file = Path(directory.name, "mock.fits")
    write_observation(file, mock.observation)

# %% tags=["remove-cell"]
from lensutils.core import quote

truth = "This is your file."
if mock is not None:
    truth = (
        f"This mock, which is fitted with a coarser source than the default, has a true Einstein "
        f"radius of {mock.mass.einstein_radius:.3f}″, a slope of {mock.mass.slope:.2f} and an axis "
        f"ratio of {mock.mass.axis_ratio:.2f}."
    )
quote(truth=truth)

# %% tags=["nbval-ignore-output"]
lens_image = read_lens_image(
    file,
    extension=extension,
    band=band,
    noise=noise,
    noise_kind=noise_kind,
    psf=psf,
    psf_oversampling=psf_oversampling,
    pixel_scale=pixel_scale,
    mask=mask,
)
fit = fit_image(
    lens_image.observation(),
    lens_light=lens_light,
    multipoles=multipoles,
    deflector=deflector,
    priors=priors,
    effort=DEFAULT if mock is None else FAST,
)
if output_directory is not None:
    fit.save(output_directory, lens_image, geometry)
summary = summarise_fit(fit, lens_image, geometry)
make_table([{"Quantity": name, "Result": text} for name, text in format_summary(summary).items()])

# %% [markdown]
# Each result is the posterior's median, with the interval that holds the central 68% of its probability. The mass is an [elliptical power law with external shear](#primer-lens-equation). Its *Einstein radius* is about the radius of the ring of images, and its *slope* is the $\gamma$ of a density $\rho \propto r^{-\gamma}$. {glue:text}`truth`

# %% mystnb={"figure": {"name": "your-lens-fit", "caption": "A good fit leaves only noise in the residuals (top right), where grey pixels are not used. The white line bounds the fitted pixels. The blue lines are the critical curve, along which the magnification diverges, and its counterpart in the source's plane, the caustic."}, "image": {"alt": "Six maps. The upper row shows the data, the model and the residuals. The lower row shows the arcs without the lens galaxy, the model of those arcs, and the unlensed source."}}
fit.plot()

# %% [markdown]
# ## How it works
#
# ### Finding the lens
#
# The lens galaxy is taken to be the brightest wide peak near the image's centre. After cosmic rays are masked {cite:p}`vandokkum2001`, two concentric sets of elliptical Gaussians are fitted to its light and subtracted.
#
# Each remaining patch of light is either an image of a source or an unlensed neighbour. The search fits many assignments of the patches, and one without any lens, to the same binned pixels, with a few Gaussians for each galaxy. Every galaxy pays a penalty for its parameters, so a lens wins when one source explains several patches or a long arc. The winner's neighbours are subtracted and masked, and the fit is restarted from several Einstein radii, in case the search chose the wrong one. If no lens is found, the command says so and exits with an error.
#
# ### The likelihood
#
# The source is a sum of 20² to 32² cubic B-splines, which are smooth, overlapping bumps on a grid. The grid moves and stretches with the light that is traced back through the lens, so it favours no size of the source. For given lens parameters $\eta$, the data $d$ are linear in the splines' coefficients $c$:
#
# $$d = B(\eta)\,c + G\,g + n .$$
#
# Each column of $B$ is one spline, lensed and blurred by the PSF. The columns of $G$ are smooth corrections to the lens galaxy's light, such as a twist of its contours, and $n$ is noise of covariance $N$. With Gaussian priors of covariance $S$ on $c$ and of unit covariance on $g$, both can be integrated out exactly {cite:p}`suyu2006`. What remains is the *evidence* of that lens, a Gaussian density with zero mean:
#
# $$E(\eta) = \mathcal{N}\!\left(d \mid 0,\; B S B^\mathsf{T} + G G^\mathsf{T} + N\right), \qquad S = \left(L\,\Lambda_s L\right)^{-1} + U U^\mathsf{T} .$$
#
# The first term of $S$ keeps the source smooth: $L$ is the grid's Laplacian, which measures curvature, and the diagonal matrix $\Lambda_s$ holds *regularisation parameters*, which say how strongly curvature is penalised. They vary across the source and are set by maximising the evidence, so that a cusp or a faint knot survives. The columns of $U$ are five concentric Gaussians, which leave the source's faint wings free. Without them the prior would shrink the wings, the lens galaxy's light would absorb the difference, and the slope would be too low.
#
# $N$ is diagonal. It is the given variance, rescaled to match the size and the correlation of the noise on blank sky, and it includes an error of 2% of the lens galaxy's light. The PSF's width is a parameter in $\eta$, because a slightly wrong one biases the slope. Other errors in the PSF's shape are not modelled.
#
# ### The posterior
#
# The posterior is the evidence times these Gaussian priors.
#
# | Parameter | Prior |
# |---|---|
# | Slope | 2.0 ± 0.3 |
# | Each component of the ellipticity $(1-q)/(1+q)$, for an axis ratio $q$ | 0.7 times the light's ± 0.1; without lens light, 0 ± 0.2 |
# | Each component of the shear | 0 ± 0.075 |
# | Centre | the light's ± 0.05″; without lens light, ± 0.2″ |
# | Width of the PSF, over that of the given one | 1 ± 0.15 |
#
# The evidence is slow to compute, so it is evaluated for only 50 to 180 lenses near the maximum. A polynomial that is fitted to its logarithm, an *emulator*, is sampled instead. If the emulator fails a test on lenses that it was not fitted to, the fit uses *importance sampling*, which weights random draws by their exact posterior density.
#
# No prior describes a real galaxy exactly, and this adds an error that the posterior of one prior omits. To estimate it, the lens is fitted again with a second prior, which has a single regularisation parameter and lets the roughness follow the source's brightness. Suppose that the two priors' errors are independent and equally large. If their best fits differ by $\Delta\eta$, then each error has the covariance $\Delta\eta\,\Delta\eta^\mathsf{T}/2$, and we add this scatter to the samples.
#
# ### Flags
#
# A flag is a reason to distrust the Einstein radius or its interval. The one that ends in "this may not be a lens" has three causes:
#
# - The counter-images, which the brighter side of the lens predicts on the opposite side, are detected at less than 4σ.
# - The odds against unlensed galaxies are below $e^{15}$, or below $e^{60}$ for a disc galaxy, whose arms can imitate arcs.
# - The arcs leave over 45% of the structure around the ring unexplained.
#
# The other flags report a rival lens whose radius differs by over 10%, a 95% interval wider than ±10%, a best fit on the limit of a prior, an implausible lens, negative light in the source, residuals above 1.5 times the noise's variance, or an effective sample size, the equivalent number of independent samples, below 40.
#
# ## Can the intervals be trusted?
#
# Intervals are *calibrated* if the 68% interval holds the truth for 68% of lenses. The error of the median, in units of the interval's half-width σ, then has a mean of 0 and a root mean square (rms) of 1. We test this with fits that are told nothing about the truth.

# %% tags=["hide-input"]
from lensutils.diagnostics import compute_rms
from lensutils.studies import TRIAL_PARAMETERS, CutoutTrialResults
from lensutils.workflow import Project

trials = CutoutTrialResults.load(Project(profile, root))
make_table(
    [
        {
            "Parameter": name.replace("_", " ").capitalize(),
            "Within 68%": f"{trials.compute_coverage('default', name, 1):.0%}",
            "Within 95%": f"{trials.compute_coverage('default', name, 2):.0%}",
            "Mean error in σ": f"{trials.compute_pulls('default', name).mean():+.2f}",
            "Rms error in σ": f"{compute_rms(trials.compute_pulls('default', name)):.2f}",
        }
        for name in TRIAL_PARAMETERS
    ]
)

# %% tags=["remove-cell"]
errors = abs(trials.radius_errors)
pairs = [(row["default"], row["importance"]) for row in trials.detected if "importance" in row]
emulated, exact = np.moveaxis(pairs, (1, 3), (0, 1))  # each has quantiles from −2σ to 2σ in rows
sigma = (exact[3] - exact[1]) / 2
flagged = np.array([result["flags"].size > 0 for result in trials.detected])
quote(
    lenses=len(trials.lenses),
    fitted=len(trials.detected),
    flagged=flagged.sum(),
    emulated=sum(result["emulated"] for result in trials.detected),
    median_error=f"{np.median(errors):.1%}",
    worst_error=f"{errors.max():.1%}",
    rms_error=f"{(2 * len(trials.detected)) ** -0.5:.2f}",
    checked=len(pairs),
    sampler_shift=f"{compute_rms((emulated[2] - exact[2]) / sigma):.2f}",
    width_ratio=f"{np.mean((emulated[3] - emulated[1]) / (2 * sigma)):.2f}",
    controls=len(trials.controls),
    false_lenses=sum(result["found"] for result in trials.controls),
)

# %% [markdown]
# The table covers {glue:text}`lenses` mocks with generated sources, so an rms near 1 is uncertain by {glue:text}`rms_error`. Each mock has a twisted lens galaxy and a neighbour that is often brighter than the arcs, whose peak is 8 to 30 times the sky's noise. Half have correlated noise. A lens was found in {glue:text}`fitted` of them, and the table counts all of those, including {glue:text}`flagged` with a flag. The emulator was accepted for {glue:text}`emulated`. The Einstein radius was off by a median of {glue:text}`median_error`, and by {glue:text}`worst_error` at worst. As a control, we fitted {glue:text}`controls` galaxies with two neighbours and no arcs, and {glue:text}`false_lenses` were taken for lenses.
#
# To check the emulator, {glue:text}`checked` of the fits were sampled again by importance sampling. The medians differ by an rms of {glue:text}`sampler_shift`σ, and the emulator's intervals are on average {glue:text}`width_ratio` times as wide.
#
# [Performance](../book/performance.md#real-lenses) repeats this test with images of real galaxies as sources, and compares real lenses with their published radii. The mocks' masses are exact power laws, and real masses are not, so on real data the intervals are a lower limit on the error. Even on mocks, a few fits miss by many σ, and not all of those are flagged. Trust the Einstein radius more than the slope, which depends on the assumed form of the mass.
#
# ## Magnification, flux and mass
#
# The magnification is the flux of the images over that of the source. If the source has the brightness $I$ at the position $\beta$, which is seen at $\theta$, then
#
# $$\mu = \frac{\int I[\beta(\theta)]\,d^2\theta}{\int I(\beta)\,d^2\beta} .$$
#
# We measure it, with the source's flux and half-light radius, on sources drawn for 25 of the sampled lenses. The slope dominates these intervals, since the source's size is roughly proportional to $\gamma - 1$. With both redshifts, the mass inside the Einstein radius $\theta_E$ is $M_E = \pi (D_l\theta_E)^2\,\Sigma_\mathrm{crit}$, where $D_l$ is the lens's angular-diameter distance and $\Sigma_\mathrm{crit}$ the critical surface density. This mass barely depends on the slope.
#
# ## What the image cannot exclude
#
# The [mass-sheet degeneracy](#primer-mass-sheet) replaces the convergence $\kappa$, the projected density in units of $\Sigma_\mathrm{crit}$, by $\lambda\kappa + 1 - \lambda$. This never changes the image. It multiplies the source's size and the time delays between images by $\lambda$, and divides the magnification by $\lambda^2$. The intervals above assume $\lambda = 1$. The summary gives the $\lambda$ above which $\kappa$ would be negative within the fitted pixels.
#
# A *core*, a central region of nearly constant density, can imitate a mass sheet when the slope changes with it. The lens is therefore fitted again with ever larger cores. The summary gives the largest whose log posterior is within 2 of the best, with its source's size and its time delays relative to the coreless fit. A Hubble constant $H_0$ that is inferred from measured delays changes in the same proportion. A core that raises the log posterior by 5 is noted, and it is flagged if it also moves the Einstein radius by over 3%.

# %% [markdown]
# ## Many lenses
#
# Given several files, the command fits each in a process of its own, into a subdirectory, and lists all in `catalogue.ecsv`. An unreadable file or a crash becomes a row with its cause, and stops nothing else. If the command is interrupted, repeat it: finished lenses are kept.
#
# ```python
# from astropy.table import Table
#
# catalogue = Table.read("fits/survey/catalogue.ecsv")
# fitted = catalogue[catalogue["status"] == "fitted"]
# fitted["name", "einstein_radius", "einstein_mass", "magnification", "flags"].pprint()
# ```
#
# ## Options
#
# | Option | Effect |
# |---|---|
# | `--no-lens-light` | for an image whose galaxy is already removed; the lens is then sought at the middle of the image or of its arcs |
# | `--mask FILE` | replaces the masking of neighbours; true where a pixel is used, and for at least a quarter of those within half of `--reach` |
# | `--centre COLUMN ROW` | says which galaxy is the lens, counting from 0 |
# | `--reach ARCSEC` | how far out arcs may lie: 4″ by default, and 10 to 600 pixels |
# | `--multipoles` | adds elliptical multipoles of order 3 and 4 {cite:p}`paugnat2025`, which make the mass lopsided, boxy or discy. Each amplitude has a prior of 0 ± 0.02. It can be biased by 0.01 if a bright source has knots finer than its grid |
# | `--deflector COLUMN ROW` | adds a second mass at that pixel: an isothermal sphere, whose slope is 2, with a free Einstein radius |
# | `--prior NAME MEAN SIGMA` | gives a fitted parameter a Gaussian prior, in the unit of `samples.csv`; repeatable. It replaces the default prior. For the axis ratio, the shear and the two angles it multiplies a broad one |
# | `--z-lens Z --z-source Z`, or `--redshifts TABLE` | adds the Einstein mass and sizes in kpc. The table has the columns `name`, `z_lens` and `z_source`, and its names are the files' stems |
# | `--subhaloes` | with redshifts, adds the [likelihood of f_sub](enzi_estimator.ipynb), the fraction of the mass in subhaloes, as `no constraint`, an `upper limit` or a `detection`, and the joint likelihood of many lenses. It [marginalises](../book/subhaloes.md) fine detail in the source, errors of the PSF and multipoles, but counts any other mass that the model lacks. `lensutils scan` searches for a single subhalo |
# | `--seed N` | the sampler's seed |
# | `--workers N`, `--scheduler ADDRESS` | the number of threads for one file, or of processes for many; or a Dask cluster whose workers can read the files |
#
# The command refuses a directory that holds the results of another file or of other options.
#
# ## Limits
#
# The model has one lens plane and one source plane, so a second ring is either masked or absorbed by the source. The points of light of a lensed quasar are not modelled. A fitted region of over 14,000 pixels is binned. Drizzling, which combines exposures on a new grid, can leave stripes in the data; they stay in the residuals, and are most visible on the lens galaxy's bright centre.
