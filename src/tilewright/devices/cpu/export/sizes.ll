; What an exported kernel with open sizes works out before it runs. sizes.py fills in the blanks.

; Fills in %shapes and returns 0, or else returns a negative code.
define i32 @${prefix}_shapes_at(ptr %sizes, ptr %shapes) nounwind {
  %overflowed = alloca i1
  store i1 false, ptr %overflowed
  $steps
}

; Each step takes two values. A result of too great a magnitude sets the flag, and counts as 0.

define internal i64 @tw_size.checked({ i64, i1 } %result, ptr %overflowed) nounwind {
  %value = extractvalue { i64, i1 } %result, 0
  %has.wrapped = extractvalue { i64, i1 } %result, 1
  %magnitude = call i64 @llvm.abs.i64(i64 %value, i1 false)
  %is.large = icmp uge i64 %magnitude, $limit
  %is.bad = or i1 %has.wrapped, %is.large
  %before = load i1, ptr %overflowed
  %after = or i1 %before, %is.bad
  store i1 %after, ptr %overflowed
  %safe = select i1 %is.bad, i64 0, i64 %value
  ret i64 %safe
}

; The quotient, rounded down. Division by 0 gives 0.
define internal { i64, i1 } @tw_size.floordiv(i64 %a, i64 %b) nounwind {
  switch i64 %b, label %divide [i64 0, label %multiply i64 -1, label %multiply]
multiply:
  %product = call { i64, i1 } @llvm.smul.with.overflow.i64(i64 %a, i64 %b)
  ret { i64, i1 } %product
divide:
  %truncated = sdiv i64 %a, %b
  %is.short = call i1 @tw_size.rounds_up(i64 %a, i64 %b)
  %correction = zext i1 %is.short to i64
  %quotient = call { i64, i1 } @llvm.ssub.with.overflow.i64(i64 %truncated, i64 %correction)
  ret { i64, i1 } %quotient
}

define internal { i64, i1 } @tw_size.floormod(i64 %a, i64 %b) nounwind {
  switch i64 %b, label %divide [i64 0, label %none i64 -1, label %none]
none:
  ret { i64, i1 } zeroinitializer
divide:
  %truncated = srem i64 %a, %b
  %is.short = call i1 @tw_size.rounds_up(i64 %a, i64 %b)
  %correction = select i1 %is.short, i64 %b, i64 0
  %remainder = call { i64, i1 } @llvm.sadd.with.overflow.i64(i64 %truncated, i64 %correction)
  ret { i64, i1 } %remainder
}

; Whether sdiv, which rounds toward zero, gives more than the floor.
define internal i1 @tw_size.rounds_up(i64 %a, i64 %b) nounwind {
  %remainder = srem i64 %a, %b
  %is.inexact = icmp ne i64 %remainder, 0
  %signs = xor i64 %a, %b
  %is.negative = icmp slt i64 %signs, 0
  %rounds.up = and i1 %is.inexact, %is.negative
  ret i1 %rounds.up
}
