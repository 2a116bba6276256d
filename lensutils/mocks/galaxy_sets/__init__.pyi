from .galaxy import GalaxySet as GalaxySet
from .galaxy import StandardGalaxy as StandardGalaxy
from .library import open_galaxies as open_galaxies
