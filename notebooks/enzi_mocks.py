# %% [markdown]
# # Mock lenses
#
# **What do the ten galaxies of {cite:t}`enzi` look like as lenses?** The Illustris {glue:text}`galaxies` that we keep have Einstein radii of {glue:text}`einstein_radii` and flat centres, or *cores*, with radii of {glue:text}`core_range`, against the paper's 0.15″ to 0.5″. Such cores leave a central image, which real lenses almost never show, and they cause the biases of the next chapters. {glue:text}`caveat`
#
# The paper asks what goes wrong when a simple model is fitted to a galaxy whose mass is not simple. It takes galaxies from the cosmological simulation Illustris-1, makes a simulated observation, or *mock*, of each as a lens, and fits it. The truth is known, so every error can be measured. This chapter makes the mocks; [the primer](#primer-lens-equation) introduces the lensing.
#
# {glue:text}`origin`
#
# The parameters below choose the telescope, the depth and the redshifts. The book stores the results for these values, and any others are computed.

# %% tags=["parameters"]
from lensutils.workflow import Positive

profile: str = "standard"
root: str = None
instrument: str = "hst"  # or "jwst" or "euclid"
peak_signal_to_noise: Positive = 30  # the depth, in each mock's brightest pixel
z_lens: Positive = 0.197284
z_source: Positive = 0.6

# %% tags=["remove-cell"]
from lensutils.workflow import convert_parameters

convert_parameters(globals())

# %%
import numpy as np

from lensutils.core import make_table
from lensutils.experiments import enzi
from lensutils.studies.halo import ObservingConfig
from lensutils.workflow import Project

observing = ObservingConfig(instrument, peak_signal_to_noise, z_lens, z_source)
experiment = enzi.create_smooth_experiment(Project(profile, root), observing)
is_fetched = isinstance(experiment, enzi.IllustrisExperiment)

# %% tags=["remove-cell"]
from lensutils.claims import make_findings_table
from lensutils.core import quote

quote(**enzi.get_wording(experiment))
if is_fetched:
    quote(
        origin="Each galaxy is the central subhalo of one of the paper's groups, at snapshot 120.",
        one_halo="A cutout holds the dark matter, stars, gas and black holes that are bound to the central galaxy, and none of its satellites.",
        ratios="The paper does not say which particles its masses count.",
    )
else:
    quote(
        origin="Illustris needs an account, so we use stand-ins, which we call Illustris analogues: sets of particles drawn to match the masses and sizes of the paper's galaxies. A simulation softens gravity below some length, which flattens a galaxy's centre. We imitate that by convolving each density profile with Illustris's softening kernel, of 1.4 kpc for dark matter and 0.7 kpc for stars and gas, times a factor from 0.15 to 1.05 that differs between the galaxies and spreads their cores over about the paper's range. The cores are therefore our input, and do not test the paper's statement that Illustris has them.",
        one_halo="An analogue has dark matter, stars and gas with the masses of one row of Table 1 below. It is triaxial, its axes twist with radius, and it has shells and streams of stars, but no subhaloes. Within 40 kpc its particles have Illustris's masses; in this example they are ten times heavier, for speed.",
        ratios="Flattening, stellar debris and softening all enlarge a galaxy, most of all a compact one.",
    )

# %% [markdown]
# ## From particles to an image
#
# {glue:text}`one_halo`
#
# Point masses would deflect rays far too sharply. As in the paper, each particle of mass $m_i$ is spread over a *smoothing length* $h_i$, the distance to its 64th nearest neighbour. Summing along the line of sight gives the *convergence*, the projected density in units of the critical density $\Sigma_\mathrm{crit}$:
#
# $$\kappa(\boldsymbol\theta) = \frac{1}{\Sigma_\mathrm{crit}} \sum_i m_i\, W(|\boldsymbol\theta - \boldsymbol\theta_i|, h_i),$$
#
# where $W$ is a projected spline kernel with unit integral. The *Einstein radius* is that of the circle within which the mean convergence is 1.

# %%
from lensutils.mocks import HALOES, analogue_halo, project, read_cutout, smoothing_lengths
from lensutils.physics import Geometry, circular_einstein_radius

rng = np.random.default_rng(1)
if is_fetched:
    particles = read_cutout(experiment.haloes[-1].path, redshift=0.197)
else:
    particles = analogue_halo(HALOES[140], rng, thinning=10)
lengths = smoothing_lengths(particles)
lens = project(particles, Geometry(z_lens, z_source), lengths, axis="z").lens
print(f"{len(particles):,} particles, Einstein radius {circular_einstein_radius(lens):.2f}″")

# %% [markdown]
# `read_cutout` returns the same kind of `particles` from any Illustris or IllustrisTNG file, and [one command](your_illustris.ipynb) fetches the paper's ten galaxies for this part of the book.
#
# The source here is a generated disc galaxy with bright clumps. `observe` traces rays through the lens to the source, on a grid four times finer than the pixels, and blurs the result with the telescope's *point-spread function* (PSF). It then adds Gaussian noise whose variance is $b + I$, where $I$ is a pixel's noise-free signal in electrons and $b$ is the variance of the sky and the detector. The lens galaxy's own light is left out.

# %% mystnb={"figure": {"name": "enzi-one-mock", "caption": "The convergence of one {glue:text}`galaxy`, and its mock image. The contours are irregular, and the flat centre leaves a faint image in the middle of the ring."}, "image": {"alt": "Two maps. The left one shows a smooth, slightly elliptical mass distribution with wavy dashed contours. The right one shows noisy arcs on a ring."}}
from lensutils.mocks import clumpy_galaxy, get_instrument, observe

mock = observe(
    lens,
    clumpy_galaxy(rng).shifted(0.08, 0.05),
    rng,
    side=round(4 / get_instrument(instrument).pixel_scale),  # a field of 4″
    peak_signal_to_noise=peak_signal_to_noise,
    instrument=instrument,
)
enzi.plot_lenses_and_mocks({"140z" if is_fetched else "140z, thinned": (lens, mock)})

# %% [markdown]
# (enzi-table-1)=
# ## Table 1
#
# These are the paper's ten galaxies, which are our input. The columns give the virial mass of each halo, its masses in dark matter, stars and gas, and its virial and stellar radii, which we take to be comoving. The *circularity* ε is a star's angular momentum over that of a circular orbit, so a small $f_{\epsilon>0.7}$, the fraction of stellar mass above 0.7, means that there is little disc. The Hubble parameter $h$ is 0.704.

# %% tags=["hide-input"]
enzi.make_halo_table()

# %% [markdown]
# (enzi-halo-measurements)=
# ## The galaxies as lenses
#
# The next table measures the particles of the {glue:text}`galaxies`. Each ratio is to the value in Table 1. {glue:text}`ratios` Every galaxy is viewed along x, y and z, which gives three lenses. We define a lens's core radius $r_c$ by fitting $\kappa \propto (r_c^2 + r^2)^{(1-\gamma)/2}$, an elliptical *cored power law* of slope γ, to its $\ln\kappa$ within 1.5 Einstein radii.


# %% tags=["hide-input"]
def format_halo(halo, result):
    published = HALOES[halo.fof_id]
    gas_mass, dark_mass, stellar_mass, _ = result["masses"]
    mocks = [experiment.mocks[scene] for scene in experiment.scenes if scene.deflector.halo == halo]
    return {
        "ID": halo.fof_id,
        "Dark mass ratio": f"{dark_mass / published.dark_mass:.3f}",
        "Stellar mass ratio": f"{stellar_mass / published.stellar_mass:.3f}",
        "Gas mass ratio": f"{gas_mass / published.gas_mass:.3f}",
        "Stellar radius ratio": f"{result['stellar_radius'] / published.stellar_radius:.2f}",
        "Shortest smoothing (kpc)": f"{result['smoothing'][0]:.2f}",
        "Einstein radii (″)": ", ".join(f"{mock['einstein_radius']:.2f}" for mock in mocks),
        "Core radii (″)": ", ".join(f"{mock['core']:.2f}" for mock in mocks),
    }


make_table(list(map(format_halo, experiment.haloes, experiment.halo_results)))

# %% [markdown]
# ## The sample
#
# A lens is named by its galaxy and its line of sight, as in "140z". There are three generated sources, all with a half-light radius of 0.15″: the *clumpy disc* above, a *spiral* whose arms hold much finer detail, and a *smooth elliptical* with a Sérsic index of 2. Each galaxy lenses each source along one of its three axes.
#
# The paper drops six of its thirty lenses because a core has made their images unrealistic, but it gives no rule. Our cut, which we fixed before drawing this sample, drops a lens if more than 5% of its noise-free light lies within half of its Einstein radius. Light there is a radial arc, or a central image that rivals the others. The cut drops {glue:text}`dropped_count` lenses, and keeps {glue:text}`kept_count`.

# %% tags=["hide-input"] mystnb={"figure": {"name": "enzi-fig-1", "caption": "**Fig. 1 of Enzi et al., with Illustris {glue:text}`galaxies`.** The convergence, with dashed contours from 0.2 to 1.6, is above each mock image. The middle lens has the most central light."}, "image": {"alt": "Three convergence maps with dashed contours, above three noisy images. The outer two images show arcs on a ring, and the middle one has light in its centre."}}
kept_scenes = [fit_config.scene for fit_config in experiment.analogues]
selected = kept_scenes[0], experiment.ranked_scenes[0], kept_scenes[-1]
enzi.plot_lenses_and_mocks({scene.name: experiment.load_mock(scene) for scene in selected})

# %% tags=["hide-input"] mystnb={"figure": {"name": "enzi-dropped-lenses", "caption": "The dropped lenses without their noise, with the most central light first."}, "image": {"alt": "Small images of lensed arcs, each with light inside its ring."}}
dropped = experiment.dropped_scenes or experiment.ranked_scenes[:1]  # the worst, if none fails
enzi.plot_gallery({scene.name: experiment.load_mock(scene)[1] for scene in dropped})

# %% tags=["hide-input"] mystnb={"figure": {"name": "enzi-kept-lenses", "caption": "The lenses that we keep, without their noise. Most still have a faint central image."}, "image": {"alt": "A grid of small images of rings and arcs of different sizes, most with a faint spot at the centre."}}
enzi.plot_gallery({scene.name: experiment.load_mock(scene)[1] for scene in kept_scenes})

# %% [markdown]
# ## Beside the paper


# %% tags=["remove-input"]
def format_range(name):
    values = [experiment.mocks[scene][name] for scene in kept_scenes]
    return f"{min(values):.2f}″ to {max(values):.2f}″"


quote(einstein_radii=format_range("einstein_radius"), core_range=format_range("core"))
quote(dropped_count=len(experiment.dropped_scenes), kept_count=len(kept_scenes))
make_findings_table(enzi.evaluate_mock_claims(experiment), experiment.project)

# %% [markdown]
# ## Differences from the paper
#
# The paper describes the images that it keeps as realistic. Most of ours have some central light, so the fits mask the centre, where a real lens galaxy would outshine it. The paper gives only the range of its cores, and [a larger core gives a larger bias](#enzi-size-against-core), so our average biases need not equal the paper's. [Departures](../book/departures.md#mocks) lists the other differences.
