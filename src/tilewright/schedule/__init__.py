"""Schedules: checked steps that say how a DAG's loops are arranged."""

from tilewright.schedule.formulas import Formulas
from tilewright.schedule.schedule import Schedule, create_schedule
from tilewright.schedule.stage import Stage, ThreadAxis, thread_axis
from tilewright.schedule.state import Step
from tilewright.schedule.step_json import steps_from_json, steps_to_json
