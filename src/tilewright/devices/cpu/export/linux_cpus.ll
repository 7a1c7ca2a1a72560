; How many threads an exported kernel uses on Linux by default. Follows pool_linux.ll in one module.

@tw_quota_v2 = private constant [23 x i8] c"/sys/fs/cgroup/cpu.max\00"
@tw_quota_v1 = private constant [36 x i8] c"/sys/fs/cgroup/cpu/cpu.cfs_quota_us\00"
@tw_period_v1 = private constant [37 x i8] c"/sys/fs/cgroup/cpu/cpu.cfs_period_us\00"
@tw_read_mode = private constant [3 x i8] c"re\00"
@tw_two_numbers = private constant [8 x i8] c"%ld %ld\00"

declare i32 @__sched_cpucount(i64, ptr) ; what CPU_COUNT expands to, in glibc, musl and Bionic
declare ptr @fopen(ptr, ptr)
declare i32 @fscanf(ptr, ptr, ...)
declare i32 @fclose(ptr)
declare extern_weak i32 @omp_get_proc_bind()
declare extern_weak i32 @omp_get_num_places()
declare extern_weak i32 @omp_get_place_num_procs(i32)
declare extern_weak void @omp_get_place_proc_ids(i32, ptr)

; The CPUs in the affinity mask, capped by the quota of the cgroup that a container sees as the top.
define i64 @tw_linux_cpus() nounwind {
  %mask = alloca [128 x i64]
  store [128 x i64] zeroinitializer, ptr %mask
  call i32 @sched_getaffinity(i32 0, i64 1024, ptr %mask)
  call void @tw_add_openmp_places(ptr %mask)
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

define void @tw_unpin_workers(ptr %pool) nounwind {
  %cpus = call ptr @tw_pool_cpus(ptr %pool)
  call void @tw_add_openmp_places(ptr %cpus)
  ret void
}

; If the program has an OpenMP runtime that pins threads, a thread's own mask shows only one of the process's places.
define void @tw_add_openmp_places(ptr %mask) nounwind {
entry:
  %has.runtime = icmp ne ptr @omp_get_num_places, null
  br i1 %has.runtime, label %ask, label %done
ask:
  %binding = call i32 @omp_get_proc_bind()
  %pins = icmp ne i32 %binding, 0
  br i1 %pins, label %each, label %done
each:
  %place = phi i32 [0, %ask], [%place.next, %add]
  %places = call i32 @omp_get_num_places()
  %more = icmp slt i32 %place, %places
  br i1 %more, label %add, label %done
add:
  call void @tw_add_openmp_place(ptr %mask, i32 %place)
  %place.next = add i32 %place, 1
  br label %each
done:
  ret void
}

define void @tw_add_openmp_place(ptr %mask, i32 %place) nounwind {
entry:
  %count = call i32 @omp_get_place_num_procs(i32 %place)
  %cpus = alloca i32, i32 %count
  call void @omp_get_place_proc_ids(i32 %place, ptr %cpus)
  br label %each
each:
  %index = phi i32 [0, %entry], [%index.next, %add]
  %more = icmp slt i32 %index, %count
  br i1 %more, label %add, label %done
add:
  %cpu.at = getelementptr i32, ptr %cpus, i32 %index
  %cpu = load i32, ptr %cpu.at
  %cpu.high = lshr i32 %cpu, 3
  %byte.index = and i32 %cpu.high, 1023
  %byte.at = getelementptr i8, ptr %mask, i32 %byte.index
  %byte = load i8, ptr %byte.at
  %cpu.low = trunc i32 %cpu to i8
  %bit = call i8 @llvm.fshl.i8(i8 1, i8 1, i8 %cpu.low)
  %with = or i8 %byte, %bit
  store i8 %with, ptr %byte.at
  %index.next = add i32 %index, 1
  br label %each
done:
  ret void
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
