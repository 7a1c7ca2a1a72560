; The part of the thread pool that only Linux has. Follows pool.ll in one module.

declare i32 @sched_getcpu()
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @sched_setaffinity(i32, i64, ptr)

; Linux refuses an empty mask, and the worker then keeps the one that it inherited.
define internal void @tw_take_pools_cpus(ptr %pool) nounwind {
  %cpus = call ptr @tw_pool_cpus(ptr %pool)
  call i32 @sched_setaffinity(i32 0, i64 1024, ptr %cpus)
  ret void
}

; When no CPU is idle, even if only background work runs there, Linux wakes a worker on the caller's own CPU. Then the
; two take turns, and the worker sleeps again before it would be moved. So it moves itself, without staying pinned.
define internal void @tw_leave_callers_cpu(ptr %pool) nounwind {
  %mask = alloca [128 x i64]
  %callers.at = getelementptr %tw.pool, ptr %pool, i64 0, i32 10
  %callers = load atomic i32, ptr %callers.at monotonic, align 4
  %cpu = call i32 @sched_getcpu()
  %is.shared = icmp eq i32 %cpu, %callers
  %is.in.mask = icmp ult i32 %cpu, 8192
  %should.move = and i1 %is.shared, %is.in.mask
  br i1 %should.move, label %ask, label %done
ask:
  %status = call i32 @sched_getaffinity(i32 0, i64 1024, ptr %mask)
  %is.known = icmp eq i32 %status, 0
  br i1 %is.known, label %move, label %done
move: ; with no other CPU allowed, the first call fails and nothing changes
  %byte.index = lshr i32 %cpu, 3
  %byte.at = getelementptr i8, ptr %mask, i32 %byte.index
  %byte = load i8, ptr %byte.at
  %cpu.low = trunc i32 %cpu to i8
  %others = call i8 @llvm.fshl.i8(i8 -2, i8 -2, i8 %cpu.low)
  %without = and i8 %byte, %others
  store i8 %without, ptr %byte.at
  call i32 @sched_setaffinity(i32 0, i64 1024, ptr %mask)
  store i8 %byte, ptr %byte.at
  call i32 @sched_setaffinity(i32 0, i64 1024, ptr %mask)
  br label %done
done:
  ret void
}
