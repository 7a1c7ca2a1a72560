"""What every device's rules are built from: named decisions, a stage's access pattern, and estimates."""

from tilewright.space.choices import Choices, Rule, Space
from tilewright.space.estimate import NEST_FEATURES, Estimate
from tilewright.space.operations import arithmetic_cost, ceil_div, step_values, typical_extent
from tilewright.space.profile import Input, Operand, Profile
