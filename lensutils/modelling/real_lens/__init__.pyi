from .fit import DEFAULT as DEFAULT
from .fit import FAST as FAST
from .fit import ImageFitConfig as ImageFitConfig
from .fit import fit_image as fit_image
from .outputs.plots import plot_corner as plot_corner
from .outputs.summary import summarise_fit as summarise_fit
from .result import ImageFit as ImageFit
