; Calls from Python into a kernel. Follows pool.ll in one module.

; The public head of NumPy's PyArrayObject. The size of Python's object header is filled in.
%ndarray = type { [$object_header x i8], ptr, i32, ptr, ptr, ptr, ptr, i32 } ; _, data, rank, shape, _, _, dtype, flags

; What `CpuKernel` lays out for tw_call.
%plan = type {
  ptr,  ; 0 tw_main
  ptr,  ; 1 the pool
  ptr,  ; 2 the type numpy.ndarray
  ptr,  ; 3 the argument list, with the stored buffers filled in
  i64,  ; 4 its length
  i64,  ; 5 the number of inputs
  i64,  ; 6 the number of inputs and outputs
  [0 x %expected]
}
%expected = type { i64, ptr, i64, ptr, i64, i64 } ; place in the argument list, dtype, rank, shape, bytes, flags

declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyBool_FromLong(i64)
declare i32 @PyObject_RichCompareBool(ptr, ptr, i32)
declare void @PyErr_Clear()

; A METH_FASTCALL function of (workspace, *inputs, *outputs). It runs the kernel and returns True if the arrays can be
; used as they are. Otherwise it returns False, and Python converts them or says what is wrong.
define ptr @tw_call(ptr %self, ptr %objects, i64 %object.count) nounwind {
entry:
  %plan = call ptr @data_of(ptr %self)
  %head = load %plan, ptr %plan
  %array.type = extractvalue %plan %head, 2
  %template = extractvalue %plan %head, 3
  %length = extractvalue %plan %head, 4
  %inputs = extractvalue %plan %head, 5
  %count = extractvalue %plan %head, 6
  %arrays = getelementptr ptr, ptr %objects, i64 1
  %given = sub i64 %object.count, 1
  %arguments = alloca ptr, i64 %length
  %argument.bytes = shl i64 %length, 3
  call void @llvm.memcpy.p0.p0.i64(ptr %arguments, ptr %template, i64 %argument.bytes, i1 false)
  %is.right.count = icmp eq i64 %given, %count
  br i1 %is.right.count, label %each, label %decline
each:
  %index = phi i64 [0, %entry], [%index.next, %place], [%index.next, %output]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %check, label %run
check:
  %array.at = getelementptr ptr, ptr %arrays, i64 %index
  %array = load ptr, ptr %array.at
  %expected = getelementptr %plan, ptr %plan, i64 0, i32 7, i64 %index
  %fits = call i1 @fits(ptr %array, ptr %array.type, ptr %expected)
  br i1 %fits, label %place, label %decline
place:
  %position = load i64, ptr %expected
  %argument.at = getelementptr ptr, ptr %arguments, i64 %position
  %data = call ptr @data_of(ptr %array)
  store ptr %data, ptr %argument.at
  %index.next = add i64 %index, 1
  %is.input = icmp slt i64 %index, %inputs
  br i1 %is.input, label %each, label %output
output:
  %overlaps = call i1 @overlaps_earlier(ptr %plan, ptr %arrays, i64 %index)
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
  %data.at = getelementptr %ndarray, ptr %array, i64 0, i32 1
  %data = load ptr, ptr %data.at
  ret ptr %data
}

define internal i1 @fits(ptr %array, ptr %array.type, ptr %expected.at) nounwind {
entry:
  %header.end = getelementptr %ndarray, ptr %array, i64 0, i32 1
  %type.at = getelementptr ptr, ptr %header.end, i64 -1
  %type = load ptr, ptr %type.at
  %is.array = icmp eq ptr %type, %array.type
  br i1 %is.array, label %layout, label %no
layout:
  %expected = load %expected, ptr %expected.at
  %rank.wanted = extractvalue %expected %expected, 2
  %rank.at = getelementptr %ndarray, ptr %array, i64 0, i32 2
  %rank.int = load i32, ptr %rank.at
  %rank = sext i32 %rank.int to i64
  %is.right.rank = icmp eq i64 %rank, %rank.wanted
  %flags.wanted = extractvalue %expected %expected, 5
  %flags.at = getelementptr %ndarray, ptr %array, i64 0, i32 7
  %flags.int = load i32, ptr %flags.at
  %flags = zext i32 %flags.int to i64
  %flags.found = and i64 %flags, %flags.wanted
  %has.flags = icmp eq i64 %flags.found, %flags.wanted
  %is.right.layout = and i1 %is.right.rank, %has.flags
  %shape.wanted = extractvalue %expected %expected, 3
  %shape.at = getelementptr %ndarray, ptr %array, i64 0, i32 3
  %shape = load ptr, ptr %shape.at
  br i1 %is.right.layout, label %each, label %no
each:
  %axis = phi i64 [0, %layout], [%axis.next, %extent]
  %more = icmp slt i64 %axis, %rank
  br i1 %more, label %extent, label %element
extent:
  %size.at = getelementptr i64, ptr %shape, i64 %axis
  %size = load i64, ptr %size.at
  %size.wanted.at = getelementptr i64, ptr %shape.wanted, i64 %axis
  %size.wanted = load i64, ptr %size.wanted.at
  %axis.next = add i64 %axis, 1
  %is.right.size = icmp eq i64 %size, %size.wanted
  br i1 %is.right.size, label %each, label %no
element:
  %dtype.wanted = extractvalue %expected %expected, 1
  %dtype.at = getelementptr %ndarray, ptr %array, i64 0, i32 6
  %dtype = load ptr, ptr %dtype.at
  %comparison = call i32 @PyObject_RichCompareBool(ptr %dtype, ptr %dtype.wanted, i32 2) ; Py_EQ
  %is.right.dtype = icmp eq i32 %comparison, 1
  ret i1 %is.right.dtype
no:
  ret i1 false
}

; Whether array %index shares a byte with one before it. All of them are known to be dense.
define internal i1 @overlaps_earlier(ptr %plan, ptr %arrays, i64 %index) nounwind {
entry:
  %span = call { ptr, ptr } @span_of(ptr %plan, ptr %arrays, i64 %index)
  %begin = extractvalue { ptr, ptr } %span, 0
  %end = extractvalue { ptr, ptr } %span, 1
  br label %each
each:
  %other = phi i64 [0, %entry], [%other.next, %compare]
  %more = icmp slt i64 %other, %index
  br i1 %more, label %compare, label %done
compare:
  %other.span = call { ptr, ptr } @span_of(ptr %plan, ptr %arrays, i64 %other)
  %other.begin = extractvalue { ptr, ptr } %other.span, 0
  %other.end = extractvalue { ptr, ptr } %other.span, 1
  %begins.later = icmp ugt ptr %begin, %other.begin
  %common.begin = select i1 %begins.later, ptr %begin, ptr %other.begin
  %ends.sooner = icmp ult ptr %end, %other.end
  %common.end = select i1 %ends.sooner, ptr %end, ptr %other.end
  %overlaps = icmp ult ptr %common.begin, %common.end
  %other.next = add i64 %other, 1
  br i1 %overlaps, label %done, label %each
done:
  ret i1 %more
}

define internal { ptr, ptr } @span_of(ptr %plan, ptr %arrays, i64 %index) nounwind {
  %array.at = getelementptr ptr, ptr %arrays, i64 %index
  %array = load ptr, ptr %array.at
  %begin = call ptr @data_of(ptr %array)
  %bytes.at = getelementptr %plan, ptr %plan, i64 0, i32 7, i64 %index, i32 4
  %bytes = load i64, ptr %bytes.at
  %end = getelementptr i8, ptr %begin, i64 %bytes
  %half = insertvalue { ptr, ptr } poison, ptr %begin, 0
  %span = insertvalue { ptr, ptr } %half, ptr %end, 1
  ret { ptr, ptr } %span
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
