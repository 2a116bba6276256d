from .auditing import audit as audit
from .cutout_trials import TRIAL_PARAMETERS as TRIAL_PARAMETERS
from .cutout_trials import CutoutTrialResults as CutoutTrialResults
from .exchange import predict as predict
from .exchange import simulate as simulate
from .lens_report import format_summary as format_summary
from .lens_report import summarise as summarise
