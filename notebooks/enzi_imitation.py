# %% [markdown]
# # Does complexity imitate subhaloes?
#
# **{cite:t}`enzi` find that a simulated galaxy's complex structure is not mistaken for subhaloes. Does that hold for an estimator that responds to subhaloes?** It does if the simulation's particles are smoothed as much as the paper's: our estimator then finds subhaloes in the Illustris {glue:text}`galaxies`, which have none, at only {glue:text}`smoothed_significance`. With the shorter smoothing lengths of our other chapters, the particles' shot noise gives a false mass fraction f_sub of {glue:text}`false_all`. Multipoles of 1% also imitate subhaloes, unless they are marginalised, as they are by default. {glue:text}`caveat`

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

from lensutils import Geometry, combine
from lensutils.core import make_table
from lensutils.experiments import enzi
from lensutils.studies.halo import ObservingConfig
from lensutils.workflow import Project

project = Project(profile, root)
observing = ObservingConfig(instrument, peak_signal_to_noise, z_lens, z_source)
smooth_experiment = enzi.create_smooth_experiment(project, observing)
experiment = enzi.SubhaloExperiment(smooth_experiment)
geometry = Geometry(z_lens, z_source)

# %% tags=["remove-cell"]
from lensutils.claims import make_findings_table
from lensutils.core import quote

quote(**enzi.get_wording(smooth_experiment))

# %% [markdown]
# ## One lens and its controls
#
# The paper's own method [returns the same limit whatever the image holds](enzi_limits.ipynb), so it cannot answer the question. We use [our estimator](enzi_estimator.ipynb), which compares the power in a fit's residuals with that of simulated [subhaloes](#primer-subhalo).
#
# Each [Illustris {glue:text}`galaxy`](enzi_mocks.ipynb) differs from a power law in three ways: its radial profile, its graininess and its irregular shape. Two controls separate them. Each has the {glue:text}`galaxy`'s source and noise.
#
# Elliptical control
# : This has the same radial profile and shear, but is exactly elliptical. It differs from a power law only in its profile.
#
# Control with shot noise
# : *Shot noise* is the random graininess of a mass map that is made from a finite number of particles. We add it to the elliptical control as the map of one random half of the particles minus that of the other half, which has the same covariance.
#
# The {glue:text}`galaxy` itself also has twisted contours, a shape that changes with radius, and tidal debris.

# %% tags=["nbval-ignore-output"]
from lensutils import infer_f_sub

galaxy, galaxies = (enzi.get_wording(smooth_experiment)[key] for key in ("galaxy", "galaxies"))
one_lens = enzi.SubhaloExperiment(smooth_experiment, smooth_experiment.subset[:1])
pair = {galaxy: one_lens.analogues, "elliptical control": one_lens.make_twins(shot_noise=False)}
for name, (fit_config,) in pair.items():
    likelihood = infer_f_sub(smooth_experiment.load_comparison(fit_config).fit, geometry)
    print(f"{name}: {likelihood.status}, at {likelihood.significance:.0f}σ")

# %% [markdown]
# ## False substructure
#
# No lens in this chapter has any subhaloes, and all have our short smoothing lengths until [the last section](#imitation-smoothing). Except for "all {glue:text}`galaxies`", each point combines the {glue:text}`subset_count` lenses with the fewest fitted pixels.
#
# The middle panel adds *multipoles* to their best-fit power laws. A multipole of order $m$ and amplitude $a$ moves each density contour from the radius $r$ to $r\,[1 + a \cos m(\phi - \phi_m)]$, and we add orders 3 and 4 at random angles. The default estimator marginalises multipoles under a prior of 1%. The *unprotected* estimator is the same code with its nuisance priors set to zero.


# %% tags=["hide-input"] mystnb={"figure": {"name": "false-substructure", "caption": "The f_sub that is inferred where there is none, as medians with 95% intervals. A bar that runs far down is an upper limit, and a bar whose lower end is well above zero is a false detection. Shot noise gives one, and so do multipoles unless they are marginalised."}, "image": {"alt": "Three panels of error bars on a logarithmic f_sub axis, against the kind of lens, the multipole amplitude and the depth. Smooth lenses have long bars that reach the bottom, and grainy lenses have short bars near the top."}}
from lensutils.modelling.substructure import NO_NUISANCES

subset = experiment.subset
by_kind = {
    "power laws": subset.make_power_laws(),
    "elliptical controls": subset.make_twins(shot_noise=False),
    "controls with shot noise": subset.make_twins(shot_noise=True),
    galaxies: subset.analogues,
    f"all {galaxies}": experiment.analogues,
}


def load_joint_likelihood(fits, **options):
    return combine(experiment.load_likelihoods(fits, **options))


def load_multipole_series(**options):
    return {
        amplitude: load_joint_likelihood(subset.make_power_laws(amplitude=amplitude), **options)
        for amplitude in experiment.config.multipole_amplitudes
    }


kinds = {name: load_joint_likelihood(fits) for name, fits in by_kind.items()}
by_amplitude = {
    "unprotected": load_multipole_series(priors=NO_NUISANCES),
    "default": load_multipole_series(),
}
by_depth = {
    name: {
        depth: load_joint_likelihood(subset.change_depth(by_kind[name], depth))
        for depth in experiment.config.depths
    }
    for name in (galaxies, "power laws")
}
enzi.plot_false_substructure(kinds, by_amplitude, by_depth)

# %% [markdown]
# (imitation-table)=
# ### The numbers
#
# The significance is $\sqrt{2\ln(L_\mathrm{max}/L_0)}$, against no subhaloes. The last row is the paper's control sample, whose sources are fitted triangular meshes with sharp kinks.

# %% tags=["hide-input"]
samples = dict(kinds)
for name, series in by_amplitude.items():
    samples |= {f"{amplitude:.0%} multipoles, {name}": joint for amplitude, joint in series.items()}
for name, series in by_depth.items():
    samples |= {f"{name}, peak S/N {depth:g}": joint for depth, joint in series.items()}
samples["model images of mesh sources"] = load_joint_likelihood(subset.controls)
rows = {
    name: {
        "Lenses": name,
        "f_sub (95%)": "{:.2g} ({:.2g} to {:.2g})".format(*joint.interval()),
        "Significance": f"{joint.significance:.1f}σ",
        "Status": joint.status,
    }
    for name, joint in samples.items()
}
make_table(list(rows.values()))

# %% [markdown]
# **Shot noise explains the false signal.** The {glue:text}`subset_count` {glue:text}`galaxies` give f_sub = {glue:text}`false_analogues`. Their elliptical controls give only {glue:text}`false_twins`, so a radial profile that is not a power law imitates nothing. Adding shot noise to those controls brings back {glue:text}`false_shot_noise`. The false signal is therefore a property of simulated lenses, and says nothing against real galaxies.
#
# **Multipoles must be marginalised.** Unlike shot noise, they are a property of real galaxies. At an amplitude of {glue:text}`false_amplitude`, the unprotected estimator detects subhaloes at {glue:text}`false_unprotected`, where the default finds {glue:text}`false_default`.
#
# **Deeper images do not help.** They tighten the upper limit for power laws, but they make the false signal of the {glue:text}`galaxies` more significant.
#
# (imitation-smoothing)=
# ## The particles' smoothing
#
# Each particle is spread over [a smoothing length](enzi_mocks.ipynb), and a longer one leaves less shot noise. Our shortest lengths are about a quarter of the paper's 0.6 to 0.8 kpc. We therefore multiplied every length by 2 and by 4, observed the lenses again with the same sources and noise, and fitted them again. The factor of 4, at which we judge the claim, was fixed before this run.

# %% tags=["hide-input"]
shortest = np.median([result["smoothing"][0] for result in smooth_experiment.halo_results])
sweep = [(experiment, 1.0), *((subset, factor) for factor in experiment.config.smoothing_factors)]
smoothing_rows = []
for sample, factor in sweep:
    likelihoods = sample.load_likelihoods(sample.change_smoothing(factor))
    joint = combine(likelihoods)
    smoothing_rows.append(
        {
            "Lenses": len(likelihoods),
            "Factor": f"{factor:g}",
            "Shortest length (kpc)": f"{factor * shortest:.2f}",
            "f_sub (95%)": "{:.2g} ({:.2g} to {:.2g})".format(*joint.interval()),
            "Significance": f"{joint.significance:.1f}σ",
            "Highest single": f"{max(lens.significance for lens in likelihoods):.1f}σ",
        }
    )
make_table(smoothing_rows)

# %% [markdown]
# **The false signal weakens as the smoothing grows, and has gone at the paper's lengths.** The galaxies' twists and debris remain there, so they do not imitate subhaloes at a level that these few lenses can detect. The interval shows how weak that test is: it still allows an f_sub of about 0.02.
#
# ## Findings

# %% tags=["remove-input"]
amplitude = experiment.config.multipole_amplitudes[1]
quote(
    subset_count=len(subset.analogues),
    smoothed_significance=smoothing_rows[-1]["Significance"],
    false_all=rows[f"all {galaxies}"]["f_sub (95%)"],
    false_analogues=rows[galaxies]["f_sub (95%)"],
    false_twins=rows["elliptical controls"]["Significance"],
    false_unprotected=rows[f"{amplitude:.0%} multipoles, unprotected"]["Significance"],
    false_default=rows[f"{amplitude:.0%} multipoles, default"]["Significance"],
    false_amplitude=f"{amplitude:.0%}",
    false_shot_noise=rows["controls with shot noise"]["f_sub (95%)"],
)
make_findings_table(enzi.evaluate_imitation_claims(experiment), project)

# %% [markdown]
# ## Differences from the paper
#
# The verdict on the paper's claim is that of the paper's own method, which cannot test it. The results of our estimator are variants of that verdict. They are for our stand-ins, whose shot noise is one of our inputs. A longer smoothing also enlarges the cores, and only the shortest length is matched to the paper's.
