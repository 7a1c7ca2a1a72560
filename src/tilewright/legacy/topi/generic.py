"""`tvm.topi.generic`."""

from tilewright.legacy.topi.schedules import every_schedule_is, inlined, plain

schedule_injective = schedule_elemwise = schedule_broadcast = schedule_reduce = inlined
__getattr__ = every_schedule_is(plain)
