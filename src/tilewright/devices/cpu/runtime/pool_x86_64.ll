; The part of the thread pool that is x86-64's own. Follows pool.ll in one module.

; How this thread rounds and treats denormals.
define internal i64 @tw_float_mode() nounwind {
  %slot = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %slot)
  %register = load i32, ptr %slot
  %mode = zext i32 %register to i64
  ret i64 %mode
}

; The low six bits of MXCSR are sticky flags. They stay the thread's own, since quick minima report NaN through one.
define internal void @tw_take_float_mode(i64 %wanted) nounwind {
  %slot = alloca i32
  %own = call i64 @tw_float_mode()
  %difference = xor i64 %own, %wanted
  %to.flip = and i64 %difference, -64
  %differs = icmp ne i64 %to.flip, 0
  br i1 %differs, label %write, label %done
write: ; slow, but rare
  %mode = xor i64 %own, %to.flip
  %register = trunc i64 %mode to i32
  store i32 %register, ptr %slot
  call void @llvm.x86.sse.ldmxcsr(ptr %slot)
  br label %done
done:
  ret void
}
