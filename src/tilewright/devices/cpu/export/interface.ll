; The functions that an exported kernel offers to C. Follows pool.ll in one module; object.py fills in the blanks.

%tw.context = type { ptr, i32, [0 x ptr] } ; the pool, the process that owns its workers, the argument list

@tw_constants = constant { [64 x i8], [$blank_bytes x i8] }
  { [64 x i8] c"$mark", [$blank_bytes x i8] zeroinitializer }, align 64

declare void @tw_main(ptr, ptr, ptr)
declare void @tw_setup(ptr, ptr, ptr)
declare i32 @getpid()
declare i64 @sysconf(i32)

define ptr @${prefix}_create(i32 %requested) nounwind {
  %result = alloca ptr
  %status = call i32 @posix_memalign(ptr %result, i64 64, i64 $context_bytes)
  %has.memory = icmp eq i32 %status, 0
  br i1 %has.memory, label %start, label %fail
start:
  %context = load ptr, ptr %result
  %cpus = $count_cpus
  %chosen = sext i32 %requested to i64
  %is.chosen = icmp sgt i64 %chosen, 0
  %wanted = select i1 %is.chosen, i64 %chosen, i64 %cpus
  %at.least.one = call i64 @llvm.smax.i64(i64 %wanted, i64 1)
  %capacity = call i64 @llvm.smin.i64(i64 %at.least.one, i64 $threads)
  %pool = call ptr @tw_pool_create(i64 %capacity)
  %has.pool = icmp ne ptr %pool, null
  br i1 %has.pool, label %fill, label %undo
fill:
  call void @llvm.memset.p0.i64(ptr %context, i8 0, i64 $workspace_offset, i1 false)
  store ptr %pool, ptr %context
  $unpin_workers
  %process = call i32 @getpid()
  %owner.at = getelementptr %tw.context, ptr %context, i64 0, i32 1
  store i32 %process, ptr %owner.at
  %arguments = getelementptr %tw.context, ptr %context, i64 0, i32 2
  %workspace = getelementptr i8, ptr %context, i64 $workspace_offset
  $store_own_buffers_and_set_up
  ret ptr %context
undo:
  call void @free(ptr %context)
  ret ptr null
fail:
  ret ptr null
}

define i32 @${prefix}_run(ptr %context$array_parameters) nounwind {
  %pool = call ptr @tw_pool_of(ptr %context)
  %arguments = getelementptr %tw.context, ptr %context, i64 0, i32 2
  %workspace = getelementptr i8, ptr %context, i64 $workspace_offset
  $store_arrays
  call void @tw_main(ptr %arguments, ptr %workspace, ptr %pool) noinline
  %status = getelementptr i8, ptr %context, i64 $status_offset
  %failed.check = load i64, ptr %status
  %code = trunc i64 %failed.check to i32
  ret i32 %code
}

define i64 @${prefix}_bad_index(ptr %context) nounwind {
  %status = getelementptr i8, ptr %context, i64 $status_offset
  %index.at = getelementptr i64, ptr %status, i64 1
  %index = load i64, ptr %index.at
  ret i64 %index
}

define void @${prefix}_destroy(ptr %context) nounwind {
  %is.null = icmp eq ptr %context, null
  br i1 %is.null, label %done, label %release
release:
  %pool = call ptr @tw_pool_of(ptr %context)
  call void @tw_pool_destroy(ptr %pool)
  call void @free(ptr %context)
  br label %done
done:
  ret void
}

; The context's pool, started afresh if this process is a fork of the one that had the workers.
define ptr @tw_pool_of(ptr %context) nounwind {
  %pool = load ptr, ptr %context
  %owner.at = getelementptr %tw.context, ptr %context, i64 0, i32 1
  %owner = load i32, ptr %owner.at
  %process = call i32 @getpid()
  %has.forked = icmp ne i32 %process, %owner
  br i1 %has.forked, label %reset, label %done
reset:
  store i32 %process, ptr %owner.at
  call void @tw_pool_reset(ptr %pool)
  br label %done
done:
  ret ptr %pool
}
