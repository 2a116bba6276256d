# %% [markdown]
# # Size and time-delay bias
#
# **When a power law fits the image, are its source and its time delays right?** They are not if the fit misses a core: with the method of {cite:t}`enzi`, the sources behind our Illustris {glue:text}`galaxies` have {glue:text}`paper_size` of their true size, where the paper finds half, and the Hubble constant has a median error of {glue:text}`paper_h0`. With our method, which finds most cores, the size is {glue:text}`our_size` of the truth and the error is {glue:text}`our_h0`. {glue:text}`caveat`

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
from lensutils.diagnostics import compute_correlation, compute_rms
from lensutils.experiments import enzi
from lensutils.studies.halo import ObservingConfig
from lensutils.workflow import Project

observing = ObservingConfig(instrument, peak_signal_to_noise, z_lens, z_source)
experiment = enzi.create_smooth_experiment(Project(profile, root), observing)
paper = enzi.PaperExperiment(experiment)  # the same lenses, fitted with the paper's method

# %% tags=["remove-cell"]
from lensutils.claims import make_findings_table
from lensutils.core import quote

quote(**enzi.get_wording(experiment))

# %% [markdown]
# ## Measuring the errors of one lens
#
# The paper does not define its measures, so these are ours.
#
# Size ratio
# : This is the fitted source's half-light radius over the true one. We count the light within 1.5 *Petrosian radii*, the radius at which the brightness falls to a fifth of its mean inside. That aperture scales with the source, and leaves out the noisy outskirts of a mesh.
#
# Delay ratio
# : A point at the source's centre has several images, with a [time delay](#primer-lens-equation) $\Delta t$ between each pair. The ratio is $R = \sum \Delta t_\text{fit}\,\Delta t_\text{true} / \sum \Delta t_\text{true}^2$, without any central image.
#
# Error in $H_0$
# : Delays are inversely proportional to the Hubble constant, so an observer who used the fit would infer $R$ times the true $H_0$. For a sample we always quote the median of $|R - 1|$.
#
# Delay error
# : This is the rms error of that point's arrival time over the arcs, divided by the rms of the true arrival time. Both are taken about their means.

# %%
comparison = experiment.load_comparison(paper.fits[0])  # or Comparison(fit, true_lens, mock)
print(f"size ratio {comparison.size_ratio:.2f}, delay ratio {comparison.delay_ratio():.2f}")
print(f"delay error {comparison.arc_delay_error:.0%}")

# %% [markdown]
# (enzi-bias-summary)=
# ## The sample
#
# [The previous chapter](enzi_fits.ipynb) describes the two methods. The third row is a variant of ours with the core fixed at zero, which is not the paper's method. The last two rows are controls, whose true lenses are power laws without a core. Those favour the paper's method, which starts without one. Brackets give 95% intervals, from resampling the galaxies.

# %% tags=["hide-input"]
fits = {
    "The paper's method": paper.fits,
    "Our method": experiment.analogues,
    "Our method, with no core": experiment.coreless_fits,
    "Controls, the paper's method": paper.controls,
    "Controls, our method": experiment.controls,
}
samples = {name: experiment.load_biases(configs) for name, configs in fits.items()}


def summarise_biases(biases):
    return {
        "Lenses": len(biases),
        "Mean size ratio": f"{biases.estimate_statistic(np.mean, 'size_ratio'):.2f}",
        "Median error in H₀": f"{biases.estimate_h0_error():.1%}",
        "rms delay error": f"{biases.estimate_statistic(compute_rms, 'arc_delay_error'):.1%}",
        "Largest delay error": f"{biases['arc_delay_error'].max():.0%}",
    }


make_table([{"Fits": name} | summarise_biases(biases) for name, biases in samples.items()])

# %% tags=["hide-input"] mystnb={"figure": {"name": "enzi-size-against-delay", "caption": "Left: sizes and delays are wrong by the same factor, as for a mass sheet. The black symbols put the paper's two published errors, as underestimates, at its size of one half. Right: the larger a fit's error, the more purely it is a mass sheet."}, "image": {"alt": "Two scatter plots. On the left, delay ratio against size ratio, with all lenses on the diagonal. On the right, the fraction of the error that a mass sheet explains, which is close to one except near a factor of one."}}
main_samples = "The paper's method", "Our method", "Controls, our method"
enzi.plot_size_against_delay({name: samples[name] for name in main_samples})

# %% [markdown]
# The paper's method stays close to the fit without a core from which it starts. A source that is too small comes with delays that are too short by the same factor. The preprint's rms delay error of 7.4% is much smaller than that, but it does not define the statistic, so we cannot test it. A later abstract of the paper replaces it with an error in $H_0$ of $25^{+37}_{-19}$%, whose range includes ours.
#
# Our method removes most of the average bias, but single lenses are still wrong by tens of per cent, in either direction. The quality of the fit gives little warning in any case: fixing the core at zero raises the reduced χ² by a median of only {glue:text}`coreless_chi2`.
#
# (enzi-ray-errors)=
# ## Is the error a source-position transformation?
#
# The paper attributes its biases to a *source-position transformation* (SPT). Two lenses are related by one if, for every ray, the fitted source position is a function of the true one alone, $\boldsymbol\beta_\text{fit} = f(\boldsymbol\beta_\text{true})$ {cite:p}`schneider2014`. The images of one point then still meet at one point, so a distorted source gives the same picture. The [mass-sheet transformation](#primer-mass-sheet) is the special case $f(\boldsymbol\beta) = \lambda\boldsymbol\beta$.
#
# We trace the arcs' pixels through both lenses, and minimise
#
# $$D^2 = \left\langle |\boldsymbol\beta_\text{fit} - f(\boldsymbol\beta_\text{true})|^2 \right\rangle ,$$
#
# averaged with the brightness as weight, over three nested families of $f$. They are shifts, which no image can detect; mass sheets with a shift; and cubic polynomials, which stand for any smooth SPT. The table gives medians over the lenses. A small fitted source makes every distance small, so the last two columns are divided by λ, which refers them to the true source plane.
#
# The last row is a negative control: each true lens with an added shear of 0.02. That error separates the images of one point, so no $f$ should explain most of it. This test is post hoc, since we already knew the fraction that a mass sheet explains.


# %% tags=["hide-input"]
def summarise_ray_errors(name, table, prefix=""):
    total, after_sheet, after_spt = table[f"{prefix}ray_errors"].T
    to_true_mas = 1000 / table[f"{prefix}sheet_factor"]
    return {
        "Fits": name,
        "D after a shift (mas)": f"{1000 * np.median(total):.0f}",
        "D² explained by a mass sheet": f"{np.median(1 - (after_sheet / total) ** 2):.2%}",
        "D² explained by an SPT": f"{np.median(1 - (after_spt / total) ** 2):.2%}",
        "D/λ after the mass sheet (mas)": f"{np.median(after_sheet * to_true_mas):.1f}",
        "D/λ after the SPT (mas)": f"{np.median(after_spt * to_true_mas):.1f}",
    }


ray_tables = {
    name: enzi.load_transformations(experiment.project, fits[name])
    for name in ("The paper's method", "Our method", "Controls, the paper's method")
}
rows = [summarise_ray_errors(name, table) for name, table in ray_tables.items()]
make_table([*rows, summarise_ray_errors("Added shear", ray_tables["Our method"], "control_")])

# %% [markdown]
# The error is an SPT, and almost all of it is the simplest one, a mass sheet. What the sheet leaves is a few milliarcseconds, a small fraction of a pixel, and the cubic terms remove little of that. The remainder is therefore mostly not an SPT. It is about twice as large as in the power-law controls, as we would expect from the twists and particle noise that a power law cannot follow.
#
# ## The core predicts the bias
#
# Arcs near the Einstein radius $\theta_E$ measure the combination $\xi = \theta_E\,\alpha'' / (1 - \kappa)$ there, where $\alpha''$ is the second radial derivative of the deflection. A mass sheet leaves ξ unchanged, and multiplies $1 - \kappa$ by λ. A circular power law with no core has $\xi = 2\gamma - 4$ and $1 - \kappa = (\gamma - 1)/2$. If it matches the true lens's ξ, its source therefore has the relative size
#
# $$\lambda = \frac{2 + \xi_\text{true}}{4\,(1 - \kappa_\text{true})} .$$
#
# This prediction, `predict_sheet_factor`, has no free parameter. It depends only on the true slope and on $r_c/\theta_E$, the core radius over the Einstein radius, and it levels off where the fit reaches the shallowest slope that the prior allows. As a control, we gave a few power laws cores from 0 to 0.5″, and fitted them without one.

# %% tags=["hide-input"] mystnb={"figure": {"name": "enzi-size-against-core", "caption": "The larger the missed core, the smaller the fitted source. Left: the prediction for two true slopes. Right: the prediction from each lens's own slope and core, which for an Illustris {glue:text}`galaxy` are those of the most similar power law."}, "image": {"alt": "Two scatter plots of the size ratio. On the left it falls as the relative core radius grows, along two predicted curves. On the right it rises with the predicted factor, along the diagonal."}}
galaxies = enzi.get_wording(experiment)["galaxies"]
core_radii = experiment.config.core_radii
sweeps = {
    name: [
        experiment.load_biases(experiment.make_cored_controls(true_core, core=fixed_core))
        for true_core in core_radii
    ]
    for name, fixed_core in {"core fitted": None, "no core fitted": 0.0}.items()
}
enzi.plot_size_against_core(
    {
        f"{galaxies}, the paper's method": [samples["The paper's method"]],
        "cored power laws, no core fitted": sweeps["no core fitted"],
    }
)

# %% [markdown]
# The prediction gives the trend, but it treats each lens as circular and its arcs as thin, and it underestimates the bias of the controls with intermediate cores. Galaxies with small cores scatter widely about it, since the rest of their profile matters as much. The size ratios of the {glue:text}`galaxies` run from {glue:text}`size_range`. Their mean thus follows from the cores in the sample, so neither it nor the paper's one half is a universal number. The next figure follows the same power laws as their cores grow. Fitting the core with our method removes most of the bias.

# %% tags=["hide-input"] mystnb={"figure": {"name": "enzi-core-sweep", "caption": "Each line is one power law, fitted by our method with its centre masked. Without a core in the model, sizes and delays fall long before χ² gives a warning. A missing delay belongs to a source whose centre has only one image."}, "image": {"alt": "Three line plots against the true core radius. Size ratio and delay ratio stay near one when the core is fitted and fall steeply when it is not, while reduced chi-squared rises only for the largest cores."}}
enzi.plot_core_sweep(core_radii, sweeps)

# %% [markdown]
# ## Power spectra
#
# A *power spectrum* $P(k)$ gives a map's variance at each spatial frequency $k$. The paper compares the true and fitted spectra of the convergence, of the image and of the source.

# %% tags=["hide-input"] mystnb={"figure": {"name": "enzi-fig-5", "caption": "**Fig. 5 of Enzi et al., with Illustris {glue:text}`galaxies`.** The best and the worst fit with the paper's method. The image is reproduced until it reaches the noise. The fitted convergence has too much power at high frequencies, because it has a cusp, and a source that is too small, as in the lower row, lacks power."}, "image": {"alt": "Two rows of three logarithmic plots of power against spatial frequency, for log convergence, image and source. A thick line is the truth and a line with dots is the fit."}}
best, *_, worst = samples["The paper's method"].sort_configs("arc_residual")
selected = {"best fit": best, "worst fit": worst}
enzi.plot_spectra({name: experiment.load_comparison(config) for name, config in selected.items()})

# %% [markdown]
# (enzi-spectral-summary)=
# ### Errors of the spectra
#
# For the paper's correlation, each lens gives two means of $\log(P_\text{true}/P_\text{fit})$: that of $\ln\kappa$ over all scales, and that of the source over wavelengths above 0.45″, or 3 kpc. The small scales are wavelengths of 0.06″ to 0.12″. The paper finds too much power there. Our sample as a whole has too little, but [the sign depends on the source](#enzi-by-source).


# %% tags=["hide-input"]
def summarise_spectra(biases):
    powers = np.column_stack([biases["kappa_power"], biases["large_scale_power"]])
    excess = biases.estimate_statistic(np.median, 10 ** -biases["small_scale_power"])
    return {
        "Correlation": f"{biases.estimate_statistic(compute_correlation, powers):.2f}",
        "Small-scale power, fitted / true": f"{excess:.1f}",
    }


make_table(
    [
        {"Fits": name} | summarise_spectra(biases)
        for name, biases in samples.items()
        if name != "Controls, the paper's method"
    ]
)

# %% [markdown]
# (enzi-by-source)=
# ## Does the source matter?
#
# The paper has one source, and we have three. With the paper's method each of them comes out too small, and their intervals overlap, so the bias is a property of the lenses. The spiral has a higher χ² under both methods, [because the mesh does not resolve it](#enzi-fits-by-source). The error at small scales, however, is a property of the source. Noise adds power to the clumpy disc, which has almost none there, while the mesh and its prior smooth away the spiral's arms and the elliptical's cusp. The controls show the same pattern, so an excess does not show that the lens model is wrong.
#
# [Real convergence maps](../book/performance.md#real-convergence-maps) of two TNG galaxies, whose cores are small, give sources that are too large instead.

# %% tags=["hide-input"]
rows = []
for name in "The paper's method", "Our method", "Controls, our method":
    for kind in sorted({fit.scene.source_kind for fit in fits[name]}):
        biases = experiment.load_biases([f for f in fits[name] if f.scene.source_kind == kind])
        chi2 = {"Median χ²/dof": f"{np.median(biases['reduced_chi2']):.2f}"}
        summary = dict(list(summarise_biases(biases).items())[:3])
        power = dict(list(summarise_spectra(biases).items())[1:])
        rows.append({"Fits": name, "Source": kind} | summary | power | chi2)
make_table(rows)

# %% [markdown]
# ## Beside the paper

# %% tags=["remove-input"]
paper_biases, our_biases, coreless_biases, *_ = samples.values()
chi2_increase = coreless_biases["reduced_chi2"] - our_biases["reduced_chi2"]
quote(
    paper_size=summarise_biases(paper_biases)["Mean size ratio"],
    paper_h0=summarise_biases(paper_biases)["Median error in H₀"],
    our_size=summarise_biases(our_biases)["Mean size ratio"],
    our_h0=summarise_biases(our_biases)["Median error in H₀"],
    coreless_chi2=f"{np.median(chi2_increase):.3f}",
    size_range=f"{min(paper_biases['size_ratio']):.2f} to {max(paper_biases['size_ratio']):.2f}",
)
make_findings_table(enzi.evaluate_bias_claims(experiment), experiment.project)

# %% [markdown]
# ## Differences from the paper
#
# Our sources are generated. The paper's control sample is made of its own best-fitting models, and ours of random power laws. [Departures](../book/departures.md#biases) lists what the paper leaves undefined.
