from .observing import ObservingConfig as ObservingConfig
from .plots import plot_halo_and_twins as plot_halo_and_twins
from .profiles import PROFILE_CONFIGS as PROFILE_CONFIGS
from .report import make_table_rows as make_table_rows
from .study import HaloStudy as HaloStudy
from .study import HaloStudyResult as HaloStudyResult
from .user_scene import create_scene as create_scene
from .user_scene import describe_fit as describe_fit
