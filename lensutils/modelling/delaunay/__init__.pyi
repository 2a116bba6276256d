from .prior_draws import draw_source as draw_source
from .source import MeshSource as MeshSource
