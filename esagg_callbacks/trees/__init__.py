"""What a plug-in implements, and how a model reads features and labels."""

from .leaves import Leaves
from .protocol import Prefix, Trees
from .reader import Converted, Reading
from .recipe import Recipe
from .rows import Rows, Split
from .schema import Schema
from .tables import Table
from .trainer import Setup
