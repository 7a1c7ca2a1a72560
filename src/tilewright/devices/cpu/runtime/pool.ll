; The thread pool. It is the same text in the JIT and in exported objects, and needs only libc and pthreads.
;
; A parallel loop is cut into units, and the slot of each thread in the team gets a contiguous share of them.
; A thread works from the front of its own share, then steals from the back of the others'. The caller is
; thread 0, and waits only for units that some worker has claimed, never for a worker to show up.
;
; Nothing that a worker does grows with the team. It wakes four others, as a node of a tree, and it stops
; stealing once four shares in a row were empty. Only the caller may have to look at them all.
;
; A slot's whole state is one atomic word of four 16-bit fields, low to high:
;     next unit | end unit | size of the team | epoch
; A claim is a compare-and-swap on that word. The job is read only after a claim, when it cannot end or change,
; so a worker that wakes late finds nothing, and then sees the later loop in its own slot.
;
; native.py fills in what depends on the target.

; Groups of fields that different threads write lie 128 bytes apart.
%tw.pool = type {
  ptr,        ;  0 parallel_for, where generated code looks for it
  i64,        ;  1 capacity: the number of slots
  { i64, [128 x i64] }, ; 2 limit: how many threads a loop may use now; and see tw_pool_cpus
  i64,        ;  3 stopping
  [12 x i64],
  i64,        ;  5 busy: a caller owns the workers
  i64,        ;  6 started: threads that exist, counting the caller
  i64,        ;  7 epoch, in its place in a slot's word
  [13 x i64],
  %tw.job,    ;  9
  { i32, [10 x i64] }, ; 10 the CPU that the caller is on
  i64,        ; 11 units not yet finished
  [15 x i64],
  [0 x %tw.slot] ; 13
}
; body, closure, iterations in a unit, units that have one more, the caller's floating-point mode
%tw.job = type { ptr, ptr, i64, i64, i64 }
%tw.slot = type {
  i64,        ; 0 the word
  [15 x i64],
  i64,        ; 2 asleep
  ptr,        ; 3 pool
  i64,        ; 4 index
  ptr,        ; 5 pthread_t
  [8 x i64],  ; 6 room for any system's pthread_mutex_t
  [8 x i64],  ; 7 and pthread_cond_t
  [12 x i64]
}

declare i32 @posix_memalign(ptr, i64, i64)
declare void @free(ptr)
declare i32 @clock_gettime(i32, ptr)
declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_mutex_destroy(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_signal(ptr)
declare i32 @pthread_cond_destroy(ptr)

; A pool for up to %capacity threads (1 to 1024), or null. Workers start when a loop first needs them.
define ptr @tw_pool_create(i64 %capacity) nounwind {
  %result = alloca ptr
  %end = getelementptr %tw.pool, ptr null, i64 0, i32 13, i64 %capacity
  %bytes = ptrtoint ptr %end to i64
  %status = call i32 @posix_memalign(ptr %result, i64 128, i64 %bytes)
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %fail, label %fill
fill:
  %pool = load ptr, ptr %result
  store ptr @tw_parallel_for, ptr %pool
  %capacity.at = getelementptr %tw.pool, ptr %pool, i64 0, i32 1
  store i64 %capacity, ptr %capacity.at
  %cpus = call ptr @tw_pool_cpus(ptr %pool)
  call void @llvm.memset.p0.i64(ptr %cpus, i8 0, i64 1024, i1 false)
  call void @tw_pool_limit(ptr %pool, i64 %capacity)
  call void @tw_pool_reset(ptr %pool)
  ret ptr %pool
fail:
  ret ptr null
}

define void @tw_pool_limit(ptr %pool, i64 %threads) nounwind {
  %capacity.at = getelementptr %tw.pool, ptr %pool, i64 0, i32 1
  %capacity = load i64, ptr %capacity.at
  %limit = call i64 @llvm.smin.i64(i64 %threads, i64 %capacity)
  %limit.at = getelementptr %tw.pool, ptr %pool, i64 0, i32 2
  store atomic i64 %limit, ptr %limit.at monotonic, align 8
  ret void
}

; The affinity mask that workers start with on Linux. While it is empty, they inherit their first caller's.
define ptr @tw_pool_cpus(ptr %pool) nounwind {
  %cpus = getelementptr %tw.pool, ptr %pool, i64 0, i32 2, i32 1
  ret ptr %cpus
}

; Forgets all workers, locks and work: for a new pool, and for the child of a fork.
define void @tw_pool_reset(ptr %pool) nounwind {
entry:
  %capacity.at = getelementptr %tw.pool, ptr %pool, i64 0, i32 1
  %capacity = load i64, ptr %capacity.at
  %from = getelementptr %tw.pool, ptr %pool, i64 0, i32 3
  %to = getelementptr %tw.pool, ptr %pool, i64 0, i32 13, i64 %capacity
  %from.address = ptrtoint ptr %from to i64
  %to.address = ptrtoint ptr %to to i64
  %bytes = sub i64 %to.address, %from.address
  call void @llvm.memset.p0.i64(ptr %from, i8 0, i64 %bytes, i1 false)
  %started.at = getelementptr %tw.pool, ptr %pool, i64 0, i32 6
  store i64 1, ptr %started.at
  br label %each
each:
  %index = phi i64 [0, %entry], [%index.next, %each]
  %slot = getelementptr %tw.pool, ptr %pool, i64 0, i32 13, i64 %index
  %pool.at = getelementptr %tw.slot, ptr %slot, i64 0, i32 3
  store ptr %pool, ptr %pool.at
  %index.at = getelementptr %tw.slot, ptr %slot, i64 0, i32 4
  store i64 %index, ptr %index.at
  %mutex = getelementptr %tw.slot, ptr %slot, i64 0, i32 6
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  %cond = getelementptr %tw.slot, ptr %slot, i64 0, i32 7
  call i32 @pthread_cond_init(ptr %cond, ptr null)
  %index.next = add i64 %index, 1
  %more = icmp slt i64 %index.next, %capacity
  br i1 %more, label %each, label %done
done:
  ret void
}

; Joins the workers and frees the pool. No loop may be running.
define void @tw_pool_destroy(ptr %pool) nounwind {
entry:
  %stopping.at = getelementptr %tw.pool, ptr %pool, i64 0, i32 3
  store atomic i64 1, ptr %stopping.at seq_cst, align 8
  %capacity.at = getelementptr %tw.pool, ptr %pool, i64 0, i32 1
  %capacity = load i64, ptr %capacity.at
  %started.at = getelementptr %tw.pool, ptr %pool, i64 0, i32 6
  %started = load i64, ptr %started.at
  br label %each
each:
  %worker = phi i64 [1, %entry], [%worker.next, %join]
  %is.running = icmp slt i64 %worker, %started
  br i1 %is.running, label %join, label %release
join:
  %worker.slot = getelementptr %tw.pool, ptr %pool, i64 0, i32 13, i64 %worker
  atomicrmw add ptr %worker.slot, i64 u0x1000000000000 seq_cst
  call void @tw_wake(ptr %worker.slot)
  %thread.at = getelementptr %tw.slot, ptr %worker.slot, i64 0, i32 5
  %thread = load ptr, ptr %thread.at
  call i32 @pthread_join(ptr %thread, ptr null)
  %worker.next = add i64 %worker, 1
  br label %each
release: ; only now, because a worker may wake any slot until it ends
  %index = phi i64 [0, %each], [%index.next, %release]
  %slot = getelementptr %tw.pool, ptr %pool, i64 0, i32 13, i64 %index
  %mutex = getelementptr %tw.slot, ptr %slot, i64 0, i32 6
  call i32 @pthread_mutex_destroy(ptr %mutex)
  %cond = getelementptr %tw.slot, ptr %slot, i64 0, i32 7
  call i32 @pthread_cond_destroy(ptr %cond)
  %index.next = add i64 %index, 1
  %more = icmp slt i64 %index.next, %capacity
  br i1 %more, label %release, label %done
done:
  call void @free(ptr %pool)
  ret void
}

define internal void @tw_parallel_for(ptr %pool, ptr %body, ptr %closure, i64 %count, i64 %threads) nounwind {
entry:
  %limit.at = getelementptr %tw.pool, ptr %pool, i64 0, i32 2
  %limit = load atomic i64, ptr %limit.at monotonic, align 8
  %allowed = call i64 @llvm.smin.i64(i64 %threads, i64 %limit)
  %team = call i64 @llvm.smin.i64(i64 %allowed, i64 %count)
  %is.shared = icmp sgt i64 %team, 1
  br i1 %is.shared, label %acquire, label %alone
acquire: ; while another caller has the workers, this one does its own loop
  %busy.at = getelementptr %tw.pool, ptr %pool, i64 0, i32 5
  %was.busy = atomicrmw xchg ptr %busy.at, i64 1 acquire
  %is.free = icmp eq i64 %was.busy, 0
  br i1 %is.free, label %describe, label %alone
alone:
  %is.empty = icmp slt i64 %count, 1
  br i1 %is.empty, label %return, label %whole
whole:
  call void %body(ptr %closure, i64 0, i64 %count, i64 0)
  ret void

describe:
  call void @tw_start_workers(ptr %pool, i64 %team)
  %most.units = mul i64 %team, 32
  %units = call i64 @llvm.smin.i64(i64 %count, i64 %most.units)
  %size = udiv i64 %count, %units
  %larger = urem i64 %count, %units
  %job.0 = insertvalue %tw.job poison, ptr %body, 0
  %job.1 = insertvalue %tw.job %job.0, ptr %closure, 1
  %job.2 = insertvalue %tw.job %job.1, i64 %size, 2
  %job.3 = insertvalue %tw.job %job.2, i64 %larger, 3
  %mode = call i64 @tw_float_mode()
  %job = insertvalue %tw.job %job.3, i64 %mode, 4
  %job.at = getelementptr %tw.pool, ptr %pool, i64 0, i32 9
  store %tw.job %job, ptr %job.at
  %cpu = $current_cpu
  %cpu.at = getelementptr %tw.pool, ptr %pool, i64 0, i32 10
  store atomic i32 %cpu, ptr %cpu.at monotonic, align 4
  %unfinished.at = getelementptr %tw.pool, ptr %pool, i64 0, i32 11
  store atomic i64 %units, ptr %unfinished.at monotonic, align 8
  %epoch.at = getelementptr %tw.pool, ptr %pool, i64 0, i32 7
  %epoch.old = load i64, ptr %epoch.at
  %epoch = add i64 %epoch.old, u0x1000000000000
  store i64 %epoch, ptr %epoch.at
  %team.field = shl i64 %team, 32
  %stamp = or i64 %epoch, %team.field
  br label %publish
publish: ; downwards, so that a worker which sees its share can wake those that it has to
  %above = phi i64 [%team, %describe], [%index, %publish]
  %last = phi i64 [%units, %describe], [%first, %publish]
  %index = sub i64 %above, 1
  %scaled = mul i64 %units, %index
  %first = udiv i64 %scaled, %team
  %last.field = shl i64 %last, 16
  %share = or i64 %last.field, %first
  %word = or i64 %stamp, %share
  %slot = getelementptr %tw.pool, ptr %pool, i64 0, i32 13, i64 %index
  store atomic i64 %word, ptr %slot release, align 8
  %more.shares = icmp sgt i64 %index, 0
  br i1 %more.shares, label %publish, label %work
work:
  call void @tw_wake_children(ptr %pool, i64 0, i64 %team)
  call void @tw_work(ptr %pool, i64 0, i64 %stamp, i64 %team)
  %own.slot = getelementptr %tw.pool, ptr %pool, i64 0, i32 13, i64 0
  br label %check
check:
  %unfinished = load atomic i64, ptr %unfinished.at acquire, align 8
  %is.finished = icmp eq i64 %unfinished, 0
  br i1 %is.finished, label %release, label %wait
wait:
  call void @tw_await_change(ptr %own.slot, ptr %unfinished.at, i64 -1, i64 %unfinished)
  br label %check
release:
  store atomic i64 0, ptr %busy.at release, align 8
  ret void
return:
  ret void
}

; If the system refuses a thread, the loop still ends: the others steal that share.
define internal void @tw_start_workers(ptr %pool, i64 %team) nounwind {
entry:
  %attributes = alloca [16 x i64]
  %started.at = getelementptr %tw.pool, ptr %pool, i64 0, i32 6
  br label %check
check:
  %started = load i64, ptr %started.at
  %is.short = icmp slt i64 %started, %team
  br i1 %is.short, label %start, label %done
start:
  %slot = getelementptr %tw.pool, ptr %pool, i64 0, i32 13, i64 %started
  %thread.at = getelementptr %tw.slot, ptr %slot, i64 0, i32 5
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 u0x800000) ; musl and macOS default to far less
  %status = call i32 @pthread_create(ptr %thread.at, ptr %attributes, ptr @tw_worker, ptr %slot)
  call i32 @pthread_attr_destroy(ptr %attributes)
  %is.running = icmp eq i32 %status, 0
  br i1 %is.running, label %count, label %refused
count:
  %started.next = add i64 %started, 1
  store i64 %started.next, ptr %started.at
  br label %check
refused:
  call void @tw_pool_limit(ptr %pool, i64 %started)
  ret void
done:
  ret void
}

define internal ptr @tw_worker(ptr %slot) nounwind {
entry:
  %pool.at = getelementptr %tw.slot, ptr %slot, i64 0, i32 3
  %pool = load ptr, ptr %pool.at
  %index.at = getelementptr %tw.slot, ptr %slot, i64 0, i32 4
  %index = load i64, ptr %index.at
  %stopping.at = getelementptr %tw.pool, ptr %pool, i64 0, i32 3
  $take_pools_cpus
  br label %check
check:
  %word = load atomic i64, ptr %slot acquire, align 8
  %stopping = load atomic i64, ptr %stopping.at monotonic, align 8
  %is.stopping = icmp ne i64 %stopping, 0
  br i1 %is.stopping, label %done, label %work
work:
  $leave_callers_cpu
  %team.high = lshr i64 %word, 32
  %team = and i64 %team.high, u0xFFFF
  call void @tw_wake_children(ptr %pool, i64 %index, i64 %team)
  call void @tw_work(ptr %pool, i64 %index, i64 %word, i64 4)
  %epoch = and i64 %word, u0xFFFF000000000000
  call void @tw_await_change(ptr %slot, ptr %slot, i64 u0xFFFF000000000000, i64 %epoch)
  br label %check
done:
  ret ptr null
}

define internal void @tw_wake_children(ptr %pool, i64 %self, i64 %team) nounwind {
entry:
  %before = mul i64 %self, 4
  %first = add i64 %before, 1
  %after = add i64 %first, 4
  %end = call i64 @llvm.smin.i64(i64 %after, i64 %team)
  %has.children = icmp slt i64 %first, %end
  br i1 %has.children, label %order, label %done
order: ; one fence for all the shares, so that their cache misses overlap
  fence seq_cst
  br label %wake
wake:
  %child = phi i64 [%first, %order], [%child.next, %wake]
  %slot = getelementptr %tw.pool, ptr %pool, i64 0, i32 13, i64 %child
  call void @tw_wake(ptr %slot)
  %child.next = add i64 %child, 1
  %more = icmp slt i64 %child.next, %end
  br i1 %more, label %wake, label %done
done:
  ret void
}

; Empties thread %self's own share, then each of the others' in turn, until %patience in a row were empty.
; It keeps to the loop whose word it has %seen: a late thread must wake its children before it joins the next.
define internal void @tw_work(ptr %pool, i64 %self, i64 %seen, i64 %patience) nounwind {
entry:
  %stamp = lshr i64 %seen, 32
  %team = and i64 %stamp, u0xFFFF
  %unfinished.at = getelementptr %tw.pool, ptr %pool, i64 0, i32 11
  %caller.slot = getelementptr %tw.pool, ptr %pool, i64 0, i32 13, i64 0
  br label %visit
visit:
  %victim = phi i64 [%self, %entry], [%victim.next, %advance]
  %visited = phi i64 [1, %entry], [%visited.next, %advance]
  %empty = phi i64 [0, %entry], [%empty.next, %advance]
  %ran = call i64 @tw_drain(ptr %pool, i64 %self, i64 %victim, i64 %stamp)
  %empty.too = add i64 %empty, 1
  %ran.any = icmp ne i64 %ran, 0
  br i1 %ran.any, label %report, label %advance
report:
  %unfinished = atomicrmw sub ptr %unfinished.at, i64 %ran seq_cst
  %was.last = icmp eq i64 %unfinished, %ran
  br i1 %was.last, label %finish, label %advance
finish:
  call void @tw_wake(ptr %caller.slot)
  ret void
advance:
  %empty.next = phi i64 [%empty.too, %visit], [0, %report]
  %following = add i64 %victim, 1
  %wraps = icmp sge i64 %following, %team
  %victim.next = select i1 %wraps, i64 0, i64 %following
  %visited.next = add i64 %visited, 1
  %has.others = icmp slt i64 %visited, %team
  %has.hope = icmp slt i64 %empty.next, %patience
  %more = and i1 %has.others, %has.hope
  br i1 %more, label %visit, label %done
done:
  ret void
}

; Claims and runs half of what is left in a slot, until nothing is. Returns the number of units run.
define internal i64 @tw_drain(ptr %pool, i64 %self, i64 %victim, i64 %stamp) nounwind {
entry:
  %slot = getelementptr %tw.pool, ptr %pool, i64 0, i32 13, i64 %victim
  %job.at = getelementptr %tw.pool, ptr %pool, i64 0, i32 9
  %is.own = icmp eq i64 %self, %victim
  br label %look
look:
  %ran = phi i64 [0, %entry], [%ran, %claim], [%ran.next, %run]
  %word = load atomic i64, ptr %slot monotonic, align 8
  %next = and i64 %word, u0xFFFF
  %end.high = lshr i64 %word, 16
  %end = and i64 %end.high, u0xFFFF
  %its.stamp = lshr i64 %word, 32
  %left = sub i64 %end, %next
  %has.work = icmp ne i64 %left, 0
  %is.member = icmp eq i64 %its.stamp, %stamp
  %may.claim = and i1 %has.work, %is.member
  br i1 %may.claim, label %claim, label %done
claim:
  %kept = lshr i64 %left, 1
  %taken = sub i64 %left, %kept
  %front.gone = add i64 %word, %taken
  %taken.field = shl i64 %taken, 16
  %back.gone = sub i64 %word, %taken.field
  %word.new = select i1 %is.own, i64 %front.gone, i64 %back.gone
  %swap = cmpxchg weak ptr %slot, i64 %word, i64 %word.new acquire monotonic
  %won = extractvalue { i64, i1 } %swap, 1
  br i1 %won, label %run, label %look
run:
  %back = sub i64 %end, %taken
  %first = select i1 %is.own, i64 %next, i64 %back
  %last = add i64 %first, %taken
  %job = load %tw.job, ptr %job.at
  %body = extractvalue %tw.job %job, 0
  %closure = extractvalue %tw.job %job, 1
  %size = extractvalue %tw.job %job, 2
  %larger = extractvalue %tw.job %job, 3
  %first.even = mul i64 %first, %size
  %first.extra = call i64 @llvm.smin.i64(i64 %first, i64 %larger)
  %from = add i64 %first.even, %first.extra
  %last.even = mul i64 %last, %size
  %last.extra = call i64 @llvm.smin.i64(i64 %last, i64 %larger)
  %to = add i64 %last.even, %last.extra
  %mode = extractvalue %tw.job %job, 4
  call void @tw_take_float_mode(i64 %mode)
  call void %body(ptr %closure, i64 %from, i64 %to, i64 %self)
  %ran.next = add i64 %ran, %taken
  br label %look
done:
  ret i64 %ran
}

; Waits while (*%watched & %mask) == %value: spinning for half a millisecond, then asleep on %slot.
define internal void @tw_await_change(ptr %slot, ptr %watched, i64 %mask, i64 %value) nounwind {
entry:
  br label %spin
spin:
  %spins = phi i64 [0, %entry], [%spins.next, %pause], [%spins.next, %look.at.clock]
  %deadline = phi i64 [0, %entry], [%deadline, %pause], [%deadline.set, %look.at.clock]
  %seen = load atomic i64, ptr %watched monotonic, align 8
  %seen.part = and i64 %seen, %mask
  %is.same = icmp eq i64 %seen.part, %value
  br i1 %is.same, label %pause, label %done
pause:
  $pause
  %spins.next = add i64 %spins, 1
  %phase = and i64 %spins.next, 255
  %is.due = icmp eq i64 %phase, 0
  br i1 %is.due, label %look.at.clock, label %spin
look.at.clock:
  %now = call i64 @tw_nanoseconds()
  %is.first = icmp eq i64 %deadline, 0
  %later = add i64 %now, 500000
  %deadline.set = select i1 %is.first, i64 %later, i64 %deadline
  %is.early = icmp slt i64 %now, %deadline.set
  br i1 %is.early, label %spin, label %lock
lock:
  %asleep.at = getelementptr %tw.slot, ptr %slot, i64 0, i32 2
  %mutex = getelementptr %tw.slot, ptr %slot, i64 0, i32 6
  %cond = getelementptr %tw.slot, ptr %slot, i64 0, i32 7
  call i32 @pthread_mutex_lock(ptr %mutex)
  br label %announce
announce: ; either this load sees the change, or the thread that made it sees the flag
  store atomic i64 1, ptr %asleep.at seq_cst, align 8
  %latest = load atomic i64, ptr %watched seq_cst, align 8
  %latest.part = and i64 %latest, %mask
  %is.still.same = icmp eq i64 %latest.part, %value
  br i1 %is.still.same, label %sleep, label %unlock
sleep:
  call i32 @pthread_cond_wait(ptr %cond, ptr %mutex)
  br label %announce
unlock:
  store atomic i64 0, ptr %asleep.at monotonic, align 8
  call i32 @pthread_mutex_unlock(ptr %mutex)
  ret void
done:
  ret void
}

; Clearing the flag here means that a thread which is slow to wake costs one system call, not one a loop.
define internal void @tw_wake(ptr %slot) nounwind {
  %asleep.at = getelementptr %tw.slot, ptr %slot, i64 0, i32 2
  %asleep = load atomic i64, ptr %asleep.at seq_cst, align 8
  %is.asleep = icmp ne i64 %asleep, 0
  br i1 %is.asleep, label %signal, label %done
signal:
  %mutex = getelementptr %tw.slot, ptr %slot, i64 0, i32 6
  %cond = getelementptr %tw.slot, ptr %slot, i64 0, i32 7
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 0, ptr %asleep.at monotonic, align 8
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_signal(ptr %cond)
  ret void
done:
  ret void
}

define internal i64 @tw_nanoseconds() nounwind {
  %time = alloca { i64, i64 }
  call i32 @clock_gettime(i32 $monotonic_clock, ptr %time)
  %seconds = load i64, ptr %time
  %rest.at = getelementptr { i64, i64 }, ptr %time, i64 0, i32 1
  %rest = load i64, ptr %rest.at
  %whole = mul i64 %seconds, 1000000000
  %total = add i64 %whole, %rest
  ret i64 %total
}
