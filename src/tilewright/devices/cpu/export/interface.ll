; The functions that an exported kernel offers to C. Follows pool.ll in one module; object.py fills in the blanks.

; The pool, the process that owns its workers, the workspace, its size, and the argument list.
%tw.context = type { ptr, i32, ptr, i64, [0 x ptr] }

@tw_constants = constant { [64 x i8], [$blank_bytes x i8] }
  { [64 x i8] c"$mark", [$blank_bytes x i8] zeroinitializer }, align 64

declare void @tw_main(ptr, ptr, ptr)
declare void @tw_setup(ptr, ptr, ptr)
declare i64 @tw_permit()
declare i32 @getpid()
declare i64 @sysconf(i32)

define ptr @${prefix}_create(i32 %requested) nounwind {
  %result = alloca ptr
  %refusal = $ask_permission
  %may.run = icmp eq i64 %refusal, 0
  br i1 %may.run, label %allocate, label %fail
allocate:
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
  call void @llvm.memset.p0.i64(ptr %context, i8 0, i64 $context_bytes, i1 false)
  store ptr %pool, ptr %context
  $unpin_workers
  %process = call i32 @getpid()
  %owner.at = getelementptr %tw.context, ptr %context, i64 0, i32 1
  store i32 %process, ptr %owner.at
  %workspace = call ptr @tw_workspace_of(ptr %context, i64 $first_workspace_bytes)
  %has.workspace = icmp ne ptr %workspace, null
  br i1 %has.workspace, label %prepare, label %destroy
prepare:
  %arguments = getelementptr %tw.context, ptr %context, i64 0, i32 4
  $store_own_buffers_and_set_up
  ret ptr %context
destroy:
  call void @${prefix}_destroy(ptr %context)
  ret ptr null
undo:
  call void @free(ptr %context)
  ret ptr null
fail:
  ret ptr null
}

define i32 @${prefix}_run(ptr %context$array_parameters) nounwind {
  $find_workspace_bytes
  %workspace = call ptr @tw_workspace_of(ptr %context, i64 %workspace.bytes)
  %has.workspace = icmp ne ptr %workspace, null
  br i1 %has.workspace, label %run, label %fail
fail:
  ret i32 $no_memory
run:
  %pool = call ptr @tw_pool_of(ptr %context)
  %arguments = getelementptr %tw.context, ptr %context, i64 0, i32 4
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
  %workspace.at = getelementptr %tw.context, ptr %context, i64 0, i32 2
  %workspace = load ptr, ptr %workspace.at
  call void @free(ptr %workspace)
  %blocks = getelementptr i8, ptr %context, i64 $blocks_offset
  call void @tw_frame_release(ptr %blocks, i64 $block_count)
  call void @free(ptr %context)
  br label %done
done:
  ret void
}

; What a loop polls. Nothing interrupts it here.
define i1 @tw_go_on(ptr %frame) nounwind {
  ret i1 true
}

; The context's workspace, with at least so many bytes. Null if memory runs out, and then it keeps the one it had.
define ptr @tw_workspace_of(ptr %context, i64 %bytes) nounwind {
  %result = alloca ptr
  %workspace.at = getelementptr %tw.context, ptr %context, i64 0, i32 2
  %size.at = getelementptr %tw.context, ptr %context, i64 0, i32 3
  %old = load ptr, ptr %workspace.at
  %size = load i64, ptr %size.at
  %needed = call i64 @llvm.smax.i64(i64 %bytes, i64 1)
  %is.enough = icmp sle i64 %needed, %size
  br i1 %is.enough, label %keep, label %grow
keep:
  ret ptr %old
grow:
  %quarter = lshr i64 %size, 2
  %ample = add i64 %size, %quarter ; A decoder needs a little more for each token.
  %new.size = call i64 @llvm.smax.i64(i64 %needed, i64 %ample)
  %status = call i32 @posix_memalign(ptr %result, i64 64, i64 %new.size)
  %has.memory = icmp eq i32 %status, 0
  br i1 %has.memory, label %replace, label %fail
replace:
  call void @free(ptr %old)
  %new = load ptr, ptr %result
  store ptr %new, ptr %workspace.at
  store i64 %new.size, ptr %size.at
  ret ptr %new
fail:
  ret ptr null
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
