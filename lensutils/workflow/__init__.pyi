from .project import Project as Project
from .sources import find_root as find_root
from .streams import reseeded as reseeded
from .tasks import Stage as Stage
from .tasks import Task as Task
