; Runs a kernel on the threads of another library's OpenMP team, which would otherwise spin beside the pool's own.
; Follows pool.ll in one module.

; tw_main, its arguments, its workspace, the pool, and omp_get_thread_num
%tw.visit = type { ptr, ptr, ptr, ptr, ptr }

; Nothing else may be using %pool, which never starts a thread. Returns whether any loop was shared.
define i64 @tw_visit(ptr %main, ptr %arguments, ptr %workspace, ptr %pool, ptr %parallel, ptr %number, i64 %threads) nounwind {
entry:
  %visit.at = alloca %tw.visit
  %started.at = getelementptr %tw.pool, ptr %pool, i64 0, i32 6
  store i64 %threads, ptr %started.at
  call void @tw_pool_limit(ptr %pool, i64 %threads)
  %is.team = icmp sgt i64 %threads, 1
  br i1 %is.team, label %team, label %alone
alone:
  call void %main(ptr %arguments, ptr %workspace, ptr %pool)
  ret i64 0
team:
  %visit.0 = insertvalue %tw.visit poison, ptr %main, 0
  %visit.1 = insertvalue %tw.visit %visit.0, ptr %arguments, 1
  %visit.2 = insertvalue %tw.visit %visit.1, ptr %workspace, 2
  %visit.3 = insertvalue %tw.visit %visit.2, ptr %pool, 3
  %visit = insertvalue %tw.visit %visit.3, ptr %number, 4
  store %tw.visit %visit, ptr %visit.at
  %epoch.at = getelementptr %tw.pool, ptr %pool, i64 0, i32 7
  %before = load i64, ptr %epoch.at
  %count = trunc i64 %threads to i32
  call void %parallel(ptr @tw_guest, ptr %visit.at, i32 %count, i32 0)
  %after = load i64, ptr %epoch.at
  %unused = add i64 %after, u0x1000000000000 ; The slots may have had this one, for the dismissal.
  store i64 %unused, ptr %epoch.at
  %stopping.at = getelementptr %tw.pool, ptr %pool, i64 0, i32 3
  store i64 0, ptr %stopping.at
  %has.shared = icmp ne i64 %before, %after
  %result = zext i1 %has.shared to i64
  ret i64 %result
}

; Each thread of the team calls it. The first runs the kernel, and then dismisses the others.
define internal void @tw_guest(ptr %visit.at) nounwind {
entry:
  %visit = load %tw.visit, ptr %visit.at
  %pool = extractvalue %tw.visit %visit, 3
  %number = extractvalue %tw.visit %visit, 4
  %self.int = call i32 %number()
  %self = zext i32 %self.int to i64
  %limit.at = getelementptr %tw.pool, ptr %pool, i64 0, i32 2
  %limit = load atomic i64, ptr %limit.at monotonic, align 8
  %is.first = icmp eq i64 %self, 0
  br i1 %is.first, label %lead, label %follow
follow:
  %has.slot = icmp slt i64 %self, %limit
  br i1 %has.slot, label %work, label %done
work:
  %own.slot = getelementptr %tw.pool, ptr %pool, i64 0, i32 13, i64 %self
  %mode = call i64 @tw_float_mode()
  call ptr @tw_worker(ptr %own.slot)
  call void @tw_take_float_mode(i64 %mode)
  ret void
lead:
  %main = extractvalue %tw.visit %visit, 0
  %arguments = extractvalue %tw.visit %visit, 1
  %workspace = extractvalue %tw.visit %visit, 2
  call void %main(ptr %arguments, ptr %workspace, ptr %pool)
  %stopping.at = getelementptr %tw.pool, ptr %pool, i64 0, i32 3
  store atomic i64 1, ptr %stopping.at seq_cst, align 8
  br label %each
each:
  %index = phi i64 [1, %lead], [%index.next, %dismiss]
  %more = icmp slt i64 %index, %limit
  br i1 %more, label %dismiss, label %done
dismiss:
  %slot = getelementptr %tw.pool, ptr %pool, i64 0, i32 13, i64 %index
  atomicrmw add ptr %slot, i64 u0x1000000000000 seq_cst
  call void @tw_wake(ptr %slot)
  %index.next = add i64 %index, 1
  br label %each
done:
  ret void
}
