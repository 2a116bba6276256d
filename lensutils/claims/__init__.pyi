from .chapters import evaluate_claims as evaluate_claims
from .chapters import findings as findings
from .repeats import attach_repeats as attach_repeats
from .table import make_findings_table as make_findings_table
from .tally import make_tally as make_tally
from .tally import plot_verdicts as plot_verdicts
