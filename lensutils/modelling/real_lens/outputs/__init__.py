"""The summary, the figures and the files of a fitted image."""

# Listed here, so that a directory can be checked before the slow import of the code that fills it.
FILE_NAMES = (
    *("samples.csv", "model.fits", "source.fits", "fit.png", "corner.png"),
    *("coolest.json", "coolest_mass.json", "coolest_source.fits"),
    *("coolest_arcs.fits", "coolest_noise.fits", "coolest_psf.fits"),
)
