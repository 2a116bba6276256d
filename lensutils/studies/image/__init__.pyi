from .inspection import format_inspection as format_inspection
from .inspection import inspect_file as inspect_file
from .plots import plot_subhalo_likelihood as plot_subhalo_likelihood
