; Calls from Python into a kernel. Follows pool.ll in one module.

; The public fields of NumPy's PyArrayObject. They follow Python's object header, whose last field is the type.
%ndarray = type { ptr, i32, ptr, ptr, ptr, ptr, i32 } ; data, rank, shape, _, _, dtype, flags

; What `CpuKernel` lays out for tw_call.
%plan = type {
  ptr,  ; 0 tw_main
  ptr,  ; 1 the pool
  ptr,  ; 2 the type numpy.ndarray
  ptr,  ; 3 the argument list, with the stored buffers filled in
  i64,  ; 4 its length
  i64,  ; 5 the number of inputs
  i64,  ; 6 the number of inputs and outputs
  i64,  ; 7 where the table of sizes goes in the argument list
  [0 x %expected]
}
; A negative extent is open. Its complement says which entry of the call's table it must equal.
%expected = type { i64, ptr, i64, ptr, i64, i64 } ; place in the argument list, dtype, rank, shape, element bytes, flags

declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyBool_FromLong(i64)
declare i32 @PyObject_RichCompareBool(ptr, ptr, i32)
declare void @PyErr_Clear()

; A METH_FASTCALL function of (workspace, table, *inputs, *outputs). It runs the kernel and returns True if the arrays
; can be used as they are. Otherwise it returns False, and Python converts them or says what is wrong.
define ptr @tw_call(ptr %self, ptr %objects, i64 %object.count) nounwind {
entry:
  %plan = call ptr @data_of(ptr %self)
  %head = load %plan, ptr %plan
  %array.type = extractvalue %plan %head, 2
  %template = extractvalue %plan %head, 3
  %length = extractvalue %plan %head, 4
  %inputs = extractvalue %plan %head, 5
  %count = extractvalue %plan %head, 6
  %arrays = getelementptr ptr, ptr %objects, i64 2
  %given = sub i64 %object.count, 2
  %arguments = alloca ptr, i64 %length
  %spans = alloca { i64, i64 }, i64 %count ; where each array begins and ends
  %argument.bytes = shl i64 %length, 3
  call void @llvm.memcpy.p0.p0.i64(ptr %arguments, ptr %template, i64 %argument.bytes, i1 false)
  %table.array.at = getelementptr ptr, ptr %objects, i64 1
  %table.array = load ptr, ptr %table.array.at
  %table = call ptr @data_of(ptr %table.array)
  %table.position = extractvalue %plan %head, 7
  %table.at = getelementptr ptr, ptr %arguments, i64 %table.position
  store ptr %table, ptr %table.at
  %is.right.count = icmp eq i64 %given, %count
  br i1 %is.right.count, label %each, label %decline
each:
  %index = phi i64 [0, %entry], [%index.next, %place], [%index.next, %output]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %check, label %run
check:
  %array.at = getelementptr ptr, ptr %arrays, i64 %index
  %array = load ptr, ptr %array.at
  %expected = getelementptr %plan, ptr %plan, i64 0, i32 8, i64 %index
  %bytes = call i64 @bytes_if_it_fits(ptr %array, ptr %array.type, ptr %expected, ptr %table)
  %fits = icmp sge i64 %bytes, 0
  br i1 %fits, label %place, label %decline
place:
  %position = load i64, ptr %expected
  %argument.at = getelementptr ptr, ptr %arguments, i64 %position
  %data = call ptr @data_of(ptr %array)
  store ptr %data, ptr %argument.at
  %begin = ptrtoint ptr %data to i64
  %end = add i64 %begin, %bytes
  %begin.at = getelementptr { i64, i64 }, ptr %spans, i64 %index
  %end.at = getelementptr i64, ptr %begin.at, i64 1
  store i64 %begin, ptr %begin.at
  store i64 %end, ptr %end.at
  %index.next = add i64 %index, 1
  %is.input = icmp slt i64 %index, %inputs
  br i1 %is.input, label %each, label %output
output:
  %overlaps = call i1 @overlaps_any(i64 %begin, i64 %end, ptr %spans, i64 %index)
  br i1 %overlaps, label %decline, label %each
run:
  %main = extractvalue %plan %head, 0
  %pool = extractvalue %plan %head, 1
  %workspace.array = load ptr, ptr %objects
  %workspace = call ptr @data_of(ptr %workspace.array)
  %thread.state = call ptr @PyEval_SaveThread()
  call void %main(ptr %arguments, ptr %workspace, ptr %pool)
  call void @PyEval_RestoreThread(ptr %thread.state)
  %true = call ptr @PyBool_FromLong(i64 1)
  ret ptr %true
decline:
  call void @PyErr_Clear() ; comparing dtypes may have raised
  %false = call ptr @PyBool_FromLong(i64 0)
  ret ptr %false
}

define internal ptr @data_of(ptr %array) nounwind {
  %data.at = getelementptr i8, ptr %array, i64 $object_header
  %data = load ptr, ptr %data.at
  ret ptr %data
}

; -1 if it does not.
define internal i64 @bytes_if_it_fits(ptr %array, ptr %array.type, ptr %expected.at, ptr %table) nounwind {
entry:
  %fields.at = getelementptr i8, ptr %array, i64 $object_header
  %type.at = getelementptr ptr, ptr %fields.at, i64 -1
  %type = load ptr, ptr %type.at
  %is.array = icmp eq ptr %type, %array.type
  br i1 %is.array, label %layout, label %no
layout:
  %fields = load %ndarray, ptr %fields.at
  %expected = load %expected, ptr %expected.at
  %rank.int = extractvalue %ndarray %fields, 1
  %rank = sext i32 %rank.int to i64
  %rank.wanted = extractvalue %expected %expected, 2
  %is.right.rank = icmp eq i64 %rank, %rank.wanted
  %flags.int = extractvalue %ndarray %fields, 6
  %flags = zext i32 %flags.int to i64
  %flags.wanted = extractvalue %expected %expected, 5
  %flags.found = and i64 %flags, %flags.wanted
  %has.flags = icmp eq i64 %flags.found, %flags.wanted
  %is.right.layout = and i1 %is.right.rank, %has.flags
  %shape = extractvalue %ndarray %fields, 2
  %shape.wanted = extractvalue %expected %expected, 3
  %element.bytes = extractvalue %expected %expected, 4
  br i1 %is.right.layout, label %each, label %no
each:
  %dimension = phi i64 [0, %layout], [%dimension.next, %extent]
  %bytes = phi i64 [%element.bytes, %layout], [%bytes.next, %extent]
  %more = icmp slt i64 %dimension, %rank
  br i1 %more, label %extent, label %element
extent:
  %declared.at = getelementptr i64, ptr %shape.wanted, i64 %dimension
  %declared = load i64, ptr %declared.at
  %is.open = icmp slt i64 %declared, 0
  %entry.number = xor i64 %declared, -1
  %entry.at = getelementptr i64, ptr %table, i64 %entry.number
  %wanted.at = select i1 %is.open, ptr %entry.at, ptr %declared.at
  %wanted = load i64, ptr %wanted.at
  %found.at = getelementptr i64, ptr %shape, i64 %dimension
  %found = load i64, ptr %found.at
  %bytes.next = mul i64 %bytes, %found
  %dimension.next = add i64 %dimension, 1
  %is.right.extent = icmp eq i64 %found, %wanted
  br i1 %is.right.extent, label %each, label %no
element:
  %dtype = extractvalue %ndarray %fields, 5
  %dtype.wanted = extractvalue %expected %expected, 1
  %comparison = call i32 @PyObject_RichCompareBool(ptr %dtype, ptr %dtype.wanted, i32 2) ; Py_EQ
  %is.right.dtype = icmp eq i32 %comparison, 1
  %result = select i1 %is.right.dtype, i64 %bytes, i64 -1
  ret i64 %result
no:
  ret i64 -1
}

; Whether the bytes from %begin to %end include any of the first %count spans.
define internal i1 @overlaps_any(i64 %begin, i64 %end, ptr %spans, i64 %count) nounwind {
entry:
  br label %each
each:
  %other = phi i64 [0, %entry], [%other.next, %compare]
  %more = icmp slt i64 %other, %count
  br i1 %more, label %compare, label %done
compare:
  %other.begin.at = getelementptr { i64, i64 }, ptr %spans, i64 %other
  %other.end.at = getelementptr i64, ptr %other.begin.at, i64 1
  %other.begin = load i64, ptr %other.begin.at
  %other.end = load i64, ptr %other.end.at
  %common.begin = call i64 @llvm.umax.i64(i64 %begin, i64 %other.begin)
  %common.end = call i64 @llvm.umin.i64(i64 %end, i64 %other.end)
  %overlaps = icmp ult i64 %common.begin, %common.end
  %other.next = add i64 %other, 1
  br i1 %overlaps, label %done, label %each
done:
  ret i1 %more
}

; Calls %function %number times (at least once), and returns the nanoseconds that took.
define i64 @tw_repeat(ptr %function, ptr %arguments, ptr %workspace, ptr %pool, i64 %number) nounwind {
entry:
  %start = call i64 @tw_nanoseconds()
  br label %each
each:
  %calls = phi i64 [1, %entry], [%calls.next, %each]
  call void %function(ptr %arguments, ptr %workspace, ptr %pool)
  %calls.next = add i64 %calls, 1
  %more = icmp slt i64 %calls, %number
  br i1 %more, label %each, label %done
done:
  %stop = call i64 @tw_nanoseconds()
  %elapsed = sub i64 %stop, %start
  ret i64 %elapsed
}

declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Fetch(ptr, ptr, ptr)

; Whether a loop may go on. Every 50 ms it runs Python's signal handlers, and the frame keeps what one of them raises.
define i1 @tw_frame_poll(ptr %frame) nounwind {
entry:
  %now = call i64 @tw_nanoseconds()
  %due.at = getelementptr i64, ptr %frame, i64 $next_poll
  %due = load i64, ptr %due.at
  %is.early = icmp slt i64 %now, %due
  br i1 %is.early, label %go, label %ask
ask:
  %next = add i64 %now, 50000000
  store i64 %next, ptr %due.at
  %state = call i32 @PyGILState_Ensure()
  %failure = call i32 @PyErr_CheckSignals()
  %type.at = getelementptr i64, ptr %frame, i64 $exception
  %value.at = getelementptr i64, ptr %type.at, i64 1
  %traceback.at = getelementptr i64, ptr %type.at, i64 2
  call void @PyErr_Fetch(ptr %type.at, ptr %value.at, ptr %traceback.at)
  call void @PyGILState_Release(i32 %state)
  %is.calm = icmp eq i32 %failure, 0
  br i1 %is.calm, label %go, label %stop
go:
  ret i1 true
stop:
  store i64 $interrupted, ptr %frame
  ret i1 false
}
