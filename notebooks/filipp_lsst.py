# %% [markdown]
# # The LSST simulator
#
# **What does the ratio estimator of {cite:t}`filipp` learn from, and how large are the distribution shifts with which they test it?** It learns from simulated images of the Rubin Observatory's ten-year survey (LSST), each with a signal-to-noise ratio near {glue:text}`lsst_signal` and typically {glue:text}`lsst_subhaloes` subhaloes. The atmosphere blurs almost all of those subhaloes beyond recognition, and several of the paper's shifts change the image more than doubling their abundance does.

# %% tags=["parameters"]
from lensutils.workflow import NonNegative

profile: str = "standard"
root: str = None
amplitude: NonNegative = 1.0  # multiplies the shifts of the last figure; it may exceed 1

# %% tags=["remove-cell"]
from lensutils.workflow import convert_parameters

convert_parameters(globals())

# %%
import numpy as np

from lensutils.core import make_table
from lensutils.experiments import filipp
from lensutils.mocks.surveys import CONTROLS, FIDUCIAL, OTHER_INTERPRETATIONS, TABLE_3, Lsst

training = Lsst()  # the paper's training distribution

# %% [markdown]
# (filipp-table-1)=
# ## Table 1: the training distribution
#
# Each lens is a singular isothermal ellipsoid (SIE), whose density falls as $r^{-2}$. Its source is a sum of Sérsic profiles, the standard model of a galaxy's light. The lens also contains [subhaloes](#primer-subhalo) with Navarro-Frenk-White (NFW) profiles, whose masses $m$ follow a power law:
#
# $$\frac{dn}{d\ln m} \propto m^\beta, \qquad f_\mathrm{sub} = \frac{1}{M_\mathrm{host}} \int m \, \frac{dn}{dm} \, dm .$$
#
# The goal is to infer the slope β and the mass fraction f_sub. Cold dark matter predicts about f_sub = 0.05 and β = −0.9, which we call the *fiducial* values. This f_sub is a fraction of the host's total mass, and differs from the projected fraction of the same name in Part I.
#
# In the table, U is a uniform distribution, N is a normal one with its mean and standard deviation, and lengths are in arcsec. The last two rows are the prior, which the paper shows only as the axes of its Fig. 4.

# %% tags=["hide-input"]
rows = {
    "Einstein radius": training.einstein_radius,
    "Axis ratio of the lens": training.axis_ratio,
    "Angle of the lens": training.angle,
    "Centre of the lens": (0, 0),
    "Number of Sérsic components": training.components,
    "Total magnitude of the source": training.magnitude,
    "Sérsic index": training.sersic_index,
    "Axis ratio of a component": training.sersic_axis_ratio,
    "Angle of a component": training.sersic_angle,
    "Half-light radius of a component": training.sersic_radius,
    "Centre of a component, in x and in y": training.source_position,
    "f_sub, the subhaloes' fraction of the host's mass": training.f_sub,
    "β, the slope of dn / d ln m": training.beta,
}
make_table([{"Parameter": name, "Distribution": value} for name, value in rows.items()])

# %% [markdown]
# ## One lens
#
# The simulator draws a lens, traces rays through it to the source, blurs the result with a Gaussian point-spread function of 0.87″ (the *seeing*), and adds noise in pixels of 0.2″.

# %% mystnb={"figure": {"name": "filipp-fig-1", "caption": "**Fig. 1 of Filipp et al.** The steps of one simulation, over the central 32 of its 64 pixels. κ is the convergence, the surface density in units of the critical density. The seeing removes the fine structure of the lensed image."}, "image": {"alt": "Five square maps: a smooth elliptical host, a speckled field of subhaloes, a compact source, a thin lensed ring, and the same ring blurred and pixelated."}}
fiducial = training.at(*FIDUCIAL)  # f_sub = 0.05 and β = −0.9
system = fiducial.draw_system(seed=0, index=0)  # its host, subhaloes and source
observed = fiducial.simulate([0], seed=0)["images"][0]
filipp.plot_simulation_steps(system, observed)

# %% [markdown]
# Near the ring, rays are about a quarter of a pixel apart. They would still undersample the central cusp of a Sérsic profile, so we smooth the light within two ray spacings of each centre, conserving its flux. The subhaloes' deflections are summed on a mesh. This image differs by only Δχ² = {glue:text}`lsst_chi2` from an exact sum over every subhalo and ray.
#
# (lsst-shared-centre)=
# ## Two interpretations of the source
#
# Table 1 gives one distribution for the "source center", and does not say whether each Sérsic component draws its own. In our default they do, so their offsets average out and the source lies almost exactly behind the lens. However, Table 3 has a row with *two* source centres, which suggests that the components otherwise share one. We therefore have a second training distribution, `Lsst(shared_centre=True)`. One network is trained on it, to see [which verdicts change](#ratio-shared-centre).

# %% mystnb={"figure": {"name": "filipp-fig-2", "caption": "**Fig. 2 of Filipp et al.** Forty lenses from our default training distribution, in which each component of the source has its own centre. Nearly all are closed, symmetric rings."}, "image": {"alt": "A grid of forty small images, each a blurred ring of light, mostly with two brighter sides."}}
lenses = training.simulate(40, seed=1)
filipp.plot_gallery(lenses["images"][:, 16:-16, 16:-16], training.camera.pixel_scale)

# %% mystnb={"figure": {"name": "filipp-fig-2-shared-centre", "caption": "**Fig. 2 of Filipp et al., with a shared source centre.** The same lenses, but all components of a source have one centre. Many rings now break into doubles and quadruples, as the paper describes, so this interpretation is probably closer to its own."}, "image": {"alt": "A grid of forty small images of blurred rings, many of which are broken into two or four bright spots."}}
shared_centre_images = Lsst(shared_centre=True).simulate(40, seed=1)["images"]
filipp.plot_gallery(shared_centre_images[:, 16:-16, 16:-16], training.camera.pixel_scale)

# %% [markdown]
# (filipp-table-3)=
# ## Table 3: the distribution shifts
#
# A [*distribution shift*](#primer-sbi) makes the test data differ from the training data. `training.shifted(name)` changes only the settings in one row, and keeps every other random draw, including the noise. EPL stands for an elliptical power law, of which the SIE is the case with slope 2. TNFW stands for an NFW profile that is truncated at τ scale radii.

# %% tags=["hide-input"]
filipp.make_shift_table(TABLE_3)

# %% [markdown]
# Several rows are ambiguous, and the words after a title's comma state our interpretation. We also run the alternatives below. The last three rows are controls, which separate the effects of a row's parts or test our numerical accuracy.

# %% tags=["hide-input"]
filipp.make_shift_table(OTHER_INTERPRETATIONS | CONTROLS)

# %% [markdown]
# A shift's *amplitude* $a$ scales it. A setting, or each quantile of a distribution, changes from its training value $x_0$ to $x_0 + a \, (x_1 - x_0)$, where $x_1$ is the table's value. An amplitude may exceed 1, in which case draws are clipped to the distributions' bounds. For the truncation it scales 1/τ. The last row replaces the whole source at $a = 1$, and can go no further.

# %% mystnb={"figure": {"name": "lsst-shift-images", "caption": "The change that each shift of the lens or source makes to the image of Fig. 1, in units of the sky's noise; each panel has its own colour scale. The first panel is the signal to be measured: the same lens with new subhaloes at twice the fiducial f_sub."}, "image": {"alt": "Twelve square maps in red and blue, each with a colour bar. They show concentric rings, dipoles and quadrupoles around the position of the lensed ring."}}
simulators = {"f_sub doubled": training.at(2 * FIDUCIAL.f_sub, FIDUCIAL.beta)}
for name in TABLE_3:
    if name not in ("none", "more_noise", "sky_flux"):  # these change only the noise
        simulators[name] = fiducial.shifted(
            name, min(amplitude, 1) if name == "probes" else amplitude
        )
images = {
    name: simulator.noise_free(simulator.draw_system(0, 0))
    for name, simulator in simulators.items()
}
filipp.plot_differences(fiducial.noise_free(system), images, fiducial.variance**0.5)

# %% [markdown]
# ## Differences from the paper
#
# The paper gives no redshifts, host mass, mass limits, concentrations or sky brightness, and [Departures](../book/departures.md#the-lsst-simulator) lists our choices. Its last row uses the PROBES sample of nearby galaxies, for which galaxies cut from a Hubble deep field are our stand-in.
#
# This command writes simulated lenses to a file: `lensutils simulate nre --shift shear --count 1000 --out lenses.npz`.

# %% tags=["remove-cell"]
from lensutils.core import quote

systems = [fiducial.draw_system(0, index) for index in range(100)]
noise_free = np.array([fiducial.noise_free(lens) for lens in systems])
snr_squared = (noise_free**2 / (fiducial.variance + noise_free)).sum(axis=(1, 2))
direct = fiducial.direct_sum(system)
chi2 = ((fiducial.noise_free(system) - direct) ** 2 / (fiducial.variance + direct)).sum()
quote(
    lsst_signal=f"{np.median(snr_squared) ** 0.5:.0f}",
    lsst_subhaloes=f"{np.mean([len(lens.subhaloes) for lens in systems]):.0f}",
    lsst_chi2=f"{chi2:.1f}",
)
