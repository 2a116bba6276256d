from .accept_half import Ranking as Ranking
from .likelihood import F_SUB_GRID as F_SUB_GRID
from .likelihood import PRIOR as PRIOR
from .likelihood import FractionLikelihood as FractionLikelihood
from .likelihood import combine as combine
from .residual_power import ResidualPower as ResidualPower
from .residual_power import infer_f_sub as infer_f_sub
from .residual_power import make_enzi_population as make_enzi_population
