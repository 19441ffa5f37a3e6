"""The checks that feedline makes of sizes, counts and flags, for recipes of your own to make too."""

from feedline.core import arguments
from feedline.core.errors import public

flag = public(arguments.flag)
integer = public(arguments.integer)
