"""`tvm.topi.generic`."""

from tilewright.legacy.te.schedule import create_schedule
from tilewright.legacy.topi.schedules import every_schedule_is, inlined

schedule_injective = schedule_elemwise = schedule_broadcast = schedule_reduce = inlined
__getattr__ = every_schedule_is(create_schedule)
