from .verdicts import BEYOND as BEYOND
from .verdicts import Finding as Finding
