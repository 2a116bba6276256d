# %% [markdown]
# # Your halo
#
# **How far would a power-law fit of your own simulated galaxy mislead you?** The command `lensutils halo` uses your galaxy as a lens, makes mock images of a source behind it, and fits them as an observer would. Because the truth is known, it can report the errors in the source's size and in the Hubble constant $H_0$, and any subhaloes that the fit detects falsely.
#
# ```bash
# # Particles of Illustris, TNG or a similar code, observed with Hubble:
# lensutils halo cutout_140.hdf5 --z-source 0.6 --out halo_140
# # A convergence map, observed with Euclid:
# lensutils halo maps.npz --index 2 --pixel-scale 0.07 --z-lens 0.5 --z-source 1.5 \
#     --instrument euclid --out map_2
# ```
#
# The command works in any directory, and [its options](#halo-command) are listed at the end. This page takes the same steps in Python for one line of sight. It is given no file, so its lens is one of the book's [Illustris analogues](enzi_mocks.ipynb), which are generated stand-ins for simulated galaxies. To use your own file, set the parameters below:
#
# ```bash
# lensutils run your_halo -p cutout cutout_140.hdf5 -p axis y -p instrument jwst
# ```

# %% tags=["parameters"]
from lensutils.workflow import IndexOrName, NonNegative, Positive

cutout: str = None  # a halo's particles in HDF5, such as a cutout of Illustris or TNG
axis: str = "z"  # the cutout's line of sight
z_source: Positive = 0.6
z_lens: Positive = None  # moves a halo to this redshift; a map needs it for f_sub

kappa_map: str = None  # or a convergence map: FITS, .npy or .npz
index: IndexOrName = None  # its number or name, if the file holds several
pixel_scale: Positive = None  # of the map, in arcsec
centre_column: float = None  # with centre_row, the lens's pixel, counted from 0
centre_row: float = None
particle_mass: Positive = None  # in Msun, for the map's noise twin
smoothing: NonNegative = 0  # of those particles, in kpc

source: str = None  # an image of a galaxy: FITS, .npy, .npz, PNG or JPEG
source_index: IndexOrName = None

instrument: str = "hst"  # or "jwst" or "euclid"
peak_signal_to_noise: Positive = 30  # the depth: of the mock's brightest pixel
mock_pixel_scale: Positive = None  # replaces the instrument's, in arcsec
psf: str = None  # a file that replaces the instrument's model PSF

mask_centre: bool = True  # hide the middle of the ring, as a real galaxy's light would
core: NonNegative = None  # fix the fitted core, in arcsec; by default it is free

profile: str = "standard"
root: str = None

# %% tags=["remove-cell"]
from lensutils.workflow import convert_parameters

convert_parameters(globals())

# %% [markdown]
# ## Making the mock
#
# A lens is described by its *convergence* κ, which is its projected mass density in units of the critical density for lensing. You can give a map of κ, or a *cutout*, which is a file of one halo's particles and is projected into such a map.
#
# A cutout is centred on its densest point. A map is centred on its main galaxy, which we take to be the peak of the heaviest square 0.5″ wide, and it has no mass beyond its edges. The source is scaled to a half-light radius of 0.15″. It is placed within 0.2″ of the centre of the *caustic*, the curve inside which a source has several images, or nearer if it would otherwise have only one.

# %%
from pathlib import Path

from lensutils.core import make_table
from lensutils.experiments.enzi import plot_reconstruction, plot_spectra
from lensutils.studies.halo import (
    PROFILE_CONFIGS,
    HaloStudy,
    create_scene,
    describe_fit,
    make_table_rows,
    plot_halo_and_twins,
)
from lensutils.workflow import Project, find_root

project = Project(profile, root or find_root(default=Path.cwd()))
config = PROFILE_CONFIGS[profile]
scene, note = create_scene(
    config,
    cutout=cutout,
    axis=axis,
    z_source=z_source,
    z_lens=z_lens,
    kappa_map=kappa_map,
    index=index,
    pixel_scale=pixel_scale,
    centre=None if centre_column is None and centre_row is None else (centre_column, centre_row),
    source=source,
    source_index=source_index,
    instrument=instrument,
    peak_signal_to_noise=peak_signal_to_noise,
    mock_pixel_scale=mock_pixel_scale,
    psf=psf,
)
print(note)

# %% [markdown]
# ## Fitting it
#
# The model is that of {cite:t}`enzi`: an elliptical power law with a core, an external shear, and a source on a mesh of triangles. The fit uses [our default method](enzi_fits.ipynb), and is *blind*, which means that it sees only the image, the noise and the point spread function (PSF). Finished fits are kept in `_build/cache`, so a second run is quick.

# %% mystnb={"figure": {"name": "your-halo-fit", "caption": "The mock and its fit. Look at the residuals first: if they show the arcs, the model lacks some of the lens's mass. If they are only noise, the fit can still have a source of the wrong size."}, "image": {"alt": "Image panels that compare a mock Einstein ring and its true lens and source with the fitted ones, with a map of the residuals."}}
projection = "map" if kappa_map else axis
study = HaloStudy(
    {projection: scene},
    config,
    z_lens=z_lens,
    z_source=z_source,
    particle_mass=particle_mass,
    smoothing=smoothing,
    mask_centre=mask_centre,
    core=core,
)
# A book stores the results for the default parameters.
default_scene, _ = create_scene(config)
is_stored = project.results.is_dir() and study == HaloStudy({"z": default_scene}, config)
result = study.run(project.load if is_stored else project.compute)
comparison = result.comparisons[projection]["halo"]
plot_reconstruction(comparison)

# %% [markdown]
# ## Reading the biases
#
# Read the flags first. A fit that [has failed](../book/halo_outputs.md#each-lens) is given no biases, because they would only measure the failure.
#
# A good fit can still be wrong, mainly through the [mass-sheet degeneracy](#primer-mass-sheet). Replacing the convergence by $\lambda\kappa + 1 - \lambda$ leaves the image unchanged, but multiplies the source's size and all time delays by λ. An observer who compares the model's delays with measured ones then infers
#
# $$\frac{H_0^\mathrm{inferred}}{H_0^\mathrm{true}} = \frac{\Delta t_\mathrm{fitted}}{\Delta t_\mathrm{true}} \approx \lambda .$$
#
# The table gives both ratios and the λ that best describes the fit's error. [The chapter on these biases](enzi_bias.ipynb) shows what they are for a whole sample.

# %%
make_table([{"Quantity": name, "Value": text} for name, text in describe_fit(comparison).items()])

# %% mystnb={"figure": {"name": "your-halo-spectra", "caption": "Power spectra show on which scales the fit departs from the truth. A smooth model lacks the small-scale structure of a lens that is made of particles."}, "image": {"alt": "Line plots of power against spatial frequency on logarithmic axes, for the true and the fitted image, convergence and source."}}
plot_spectra({"this fit": comparison})

# %% [markdown]
# ## Finding the cause with two controls
#
# A bias can come from the galaxy's radial profile, from its irregular shape, or from the finite number of particles in the simulation. To separate these, two simpler lenses, which we call *twins*, are observed with the same source and noise and are fitted in the same way.
#
# Smooth twin
# : This is the elliptical control. It has the halo's radial profile and shear, but is exactly elliptical and has no small-scale structure. Its bias is that of the profile alone.
#
# Noise twin
# : This is the smooth twin plus the particles' shot noise, which we get by subtracting one random half of the particles from the other half. If it appears to hold as many subhaloes as the halo does, the simulation's resolution is enough to explain them.
#
# The subhaloes are measured by f_sub, their projected mass as a fraction of the critical density. It comes from [our estimator](enzi_estimator.ipynb), which attributes to subhaloes any small-scale mass that its model lacks.
#
# A map has no particles, so it has a noise twin only if you describe them. Give their mass, and the σ of the Gaussian that smoothed them; without a σ they are counted in the map's pixels. Real maps mix heavy dark-matter particles with light stellar ones, so try both masses and take the two results as a rough bracket.

# %% mystnb={"figure": {"name": "your-halo-twins", "caption": "The lens beside its twins. A bias that the smooth twin shares comes from the radial profile. Points are best fits, and bars on H₀ are 68% intervals. Each f_sub is labelled with its status and its significance against no subhaloes, and has a point only if the data set a limit."}, "image": {"alt": "Maps of the convergence, the mock and the residuals, above three panels with one marker for the halo and for each twin: the ratio of source sizes, the bias of the Hubble constant, and the limit on the subhalo fraction."}}
plot_halo_and_twins(result)

# %%
for note in result.report["notes"]:
    print(note)
make_table(make_table_rows(result.report))

# %% [markdown]
# Each row rests on one source position and one draw of the noise, so a difference of a few per cent between the halo and a twin may be chance. The command projects a cutout along all three axes, which shows how much the results vary.
#
# (halo-command)=
# ## The command's options
#
# | Option | Meaning |
# |---|---|
# | `--z-source Z`, `--out DIR` | The source's redshift and the output directory. Both are required. |
# | `--z-lens Z` | The lens's redshift, which a map or a snapshot at z = 0 needs. A snapshot is moved there at its physical size. |
# | `--axes xyz` | The lines of sight through a cutout. Each takes three fits. |
# | `--pixel-scale S`, `--index N` | A map's pixel size in arcsec, and its number or name among the file's arrays, planes or FITS extensions. `FILE[EXT]` also selects an extension. |
# | `--centre COLUMN ROW` | Makes another galaxy of the map the lens. Pixels are counted from 0. |
# | `--particle-mass M`, `--smoothing L` | The particles of a map's noise twin, in $M_\odot$ and in physical kpc. |
# | `--instrument NAME` | `hst` (the default), `jwst` or `euclid`. [The forecast](#forecast-instruments) lists their pixels, noise and model PSFs. |
# | `--peak-signal-to-noise R` | The depth, as the signal-to-noise ratio of a mock's brightest pixel. The default is 30 for every instrument. |
# | `--mock-pixel-scale S`, `--psf FILE` | Replace the instrument's pixel size and its model PSF. The PSF must be on the mock's pixels, unless its header gives another scale. |
# | `--core R` | Fixes the fitted core radius, in arcsec. |
# | `--profile`, `--workers`, `--scheduler` | As for [the book](../book/running.md). |
#
# The output directory receives a summary, the table and the figure above, and every mock; [a reference page](../book/halo_outputs.md) describes them. If a run is interrupted, repeat the command to resume it. A directory that holds the results of another file or of other settings is refused.
#
# ## The input files
#
# A cutout is one HDF5 file in the format of Illustris, TNG, Gadget, Arepo, GIZMO, EAGLE or SWIFT. Run `lensutils inspect FILE` to see how it is read.
#
# - Every type of massive particle is used, with its own masses or those of `MassTable`. Types other than gas, stars and black holes count as dark matter, and tracers are omitted.
# - Units, with their powers of $a$ and $h$, come from the datasets' attributes, or else from the groups `Header`, `Units` and `Parameters`. A file that declares none is taken to be in comoving kpc/$h$ and $10^{10}\,M_\odot/h$, and is refused if that makes its box and its halo implausibly small.
# - A single file from a snapshot that has several is refused, since it lacks part of the mass.
#
# A cutout brings its own cosmology, which is taken to be flat, and a map is given that of Illustris. A map's redshifts only determine how subhaloes lens; they do not rescale its convergence.
#
# | Limit | What happens beyond it |
# |---|---|
# | 200 million particles, at about 0.2 GB of memory for each million | The file is refused at once. |
# | A map of 8192×8192 pixels, in a file of 4 GB | The file is refused. A map over 512 pixels wide is binned to 0.02″, and more coarsely beyond 4″ from the lens. |
# | A source image of 4096×4096 pixels | The file is refused. |
# | An Einstein radius from 0.3″ to 5″ | That projection is skipped, and the run is refused if none is left. Above 2″ the source's mesh gets sparser, and near 5″ a fit needs 3 GB. |
# | A lens that a power law can fit | A quick fit that starts from the truth comes first. If even that leaves a reduced χ² above 1.5, usually because of a companion galaxy, the projection is skipped or the run refused, and the message locates the companion. |
# | A map that reaches two Einstein radii, with five pixels in each | The results are flagged. |
