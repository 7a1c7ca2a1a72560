; The functions that an exported kernel offers to C. Follows pool.ll in one module; object.py fills in the blanks.

%tw.context = type { ptr, i32, [0 x ptr] } ; the pool, the process that owns its workers, the argument list

@tw_constants = constant { [64 x i8], [$blank_bytes x i8] }
  { [64 x i8] c"$mark", [$blank_bytes x i8] zeroinitializer }, align 64

@tw_quota_v2 = private constant [23 x i8] c"/sys/fs/cgroup/cpu.max\00"
@tw_quota_v1 = private constant [36 x i8] c"/sys/fs/cgroup/cpu/cpu.cfs_quota_us\00"
@tw_period_v1 = private constant [37 x i8] c"/sys/fs/cgroup/cpu/cpu.cfs_period_us\00"
@tw_read_mode = private constant [3 x i8] c"re\00"
@tw_two_numbers = private constant [8 x i8] c"%ld %ld\00"

declare void @tw_main(ptr, ptr, ptr)
declare void @tw_setup(ptr, ptr, ptr)
declare i32 @getpid()
declare i64 @sysconf(i32)
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @__sched_cpucount(i64, ptr) ; what CPU_COUNT expands to, in glibc, musl and Bionic
declare ptr @fopen(ptr, ptr)
declare i32 @fscanf(ptr, ptr, ...)
declare i32 @fclose(ptr)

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

define void @${prefix}_run(ptr %context$array_parameters) nounwind {
  %pool = call ptr @tw_pool_of(ptr %context)
  %arguments = getelementptr %tw.context, ptr %context, i64 0, i32 2
  %workspace = getelementptr i8, ptr %context, i64 $workspace_offset
  $store_arrays
  call void @tw_main(ptr %arguments, ptr %workspace, ptr %pool) noinline
  ret void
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

; The CPUs in the affinity mask, capped by the quota of the cgroup that a container sees as the top.
define i64 @tw_linux_cpus() nounwind {
  %mask = alloca [128 x i64]
  store [128 x i64] zeroinitializer, ptr %mask
  call i32 @sched_getaffinity(i32 0, i64 1024, ptr %mask)
  %in.mask = call i32 @__sched_cpucount(i64 1024, ptr %mask)
  %cpus = sext i32 %in.mask to i64
  %quota.at = alloca i64
  %period.at = alloca i64
  store i64 -1, ptr %quota.at
  store i64 -1, ptr %period.at
  call void @tw_scan(ptr @tw_quota_v1, ptr %quota.at, ptr %mask)
  call void @tw_scan(ptr @tw_period_v1, ptr %period.at, ptr %mask)
  call void @tw_scan(ptr @tw_quota_v2, ptr %quota.at, ptr %period.at) ; "max" reads as no number
  %quota = load i64, ptr %quota.at
  %period = load i64, ptr %period.at
  %smaller = call i64 @llvm.smin.i64(i64 %quota, i64 %period)
  %has.quota = icmp sgt i64 %smaller, 0
  br i1 %has.quota, label %cap, label %free
cap:
  %share = udiv i64 %quota, %period
  %capped = call i64 @llvm.smin.i64(i64 %cpus, i64 %share)
  ret i64 %capped
free:
  ret i64 %cpus
}

; Reads up to two numbers from a file, if it exists.
define void @tw_scan(ptr %path, ptr %first, ptr %second) nounwind {
  %file = call ptr @fopen(ptr %path, ptr @tw_read_mode)
  %is.open = icmp ne ptr %file, null
  br i1 %is.open, label %read, label %done
read:
  call i32 (ptr, ptr, ...) @fscanf(ptr %file, ptr @tw_two_numbers, ptr %first, ptr %second)
  call i32 @fclose(ptr %file)
  br label %done
done:
  ret void
}
