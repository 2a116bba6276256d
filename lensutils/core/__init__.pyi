from .plotting import create_panels as create_panels
from .plotting import show_map as show_map
from .reporting import Table as Table
from .reporting import make_table as make_table
from .reporting import quote as quote
from .rng import make_rng as make_rng
from .settings import optional_field as optional_field
from .settings import serialised_as as serialised_as
