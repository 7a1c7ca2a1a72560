; The heap memory of a kernel that works sizes out as it runs. Follows pool.ll in one module.
; runtime/frame.py lays the frame out. A block is an address and a capacity.

; Gives a block room for so many bytes, and with %keeps moves its contents along. A negative count has overflowed.
define i1 @tw_frame_reserve(ptr %frame, ptr %block, i64 %bytes, i1 %keeps) nounwind {
entry:
  %new.at = alloca ptr
  %capacity.at = getelementptr i64, ptr %block, i64 1
  %capacity = load i64, ptr %capacity.at
  %is.enough = icmp ult i64 %bytes, %capacity
  br i1 %is.enough, label %done, label %weigh
weigh:
  %room.at = getelementptr i64, ptr %frame, i64 $room
  %room = load i64, ptr %room.at
  %most = add i64 %room, %capacity
  %is.affordable = icmp ult i64 %bytes, %most
  br i1 %is.affordable, label %allocate, label %fail
allocate:
  %share = select i1 %keeps, i64 0, i64 2 ; What is extended doubles, so that each byte moves about once.
  %spare = lshr i64 %bytes, %share
  %ample = add i64 %bytes, %spare
  %padded = add i64 %ample, 64
  %wanted = call i64 @llvm.umin.i64(i64 %padded, i64 %most)
  %refusal = call i32 @posix_memalign(ptr %new.at, i64 64, i64 %wanted)
  %has.memory = icmp eq i32 %refusal, 0
  br i1 %has.memory, label %replace, label %fail
replace:
  %old = load ptr, ptr %block
  %new = load ptr, ptr %new.at
  %kept = select i1 %keeps, i64 %capacity, i64 0
  call void @llvm.memcpy.p0.p0.i64(ptr %new, ptr %old, i64 %kept, i1 false)
  call void @free(ptr %old)
  store ptr %new, ptr %block
  store i64 %wanted, ptr %capacity.at
  %left = sub i64 %most, %wanted
  store i64 %left, ptr %room.at
  br label %done
done:
  ret i1 true
fail:
  store i64 $no_memory, ptr %frame
  %detail.at = getelementptr i64, ptr %frame, i64 $detail
  store i64 %bytes, ptr %detail.at
  ret i1 false
}

define void @tw_frame_release(ptr %blocks, i64 %count) nounwind {
entry:
  br label %each
each:
  %index = phi i64 [0, %entry], [%index.next, %release]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %release, label %done
release:
  %block = getelementptr { ptr, i64 }, ptr %blocks, i64 %index
  %memory = load ptr, ptr %block
  call void @free(ptr %memory)
  %index.next = add i64 %index, 1
  br label %each
done:
  ret void
}
