; The part of the thread pool that is AArch64's own. Follows pool.ll in one module.

; How this thread rounds and treats denormals.
define internal i64 @tw_float_mode() nounwind {
  %mode = call i64 @llvm.aarch64.get.fpcr()
  ret i64 %mode
}

define internal void @tw_take_float_mode(i64 %wanted) nounwind {
  %own = call i64 @tw_float_mode()
  %differs = icmp ne i64 %own, %wanted
  br i1 %differs, label %write, label %done
write: ; slow, but rare
  call void @llvm.aarch64.set.fpcr(i64 %wanted)
  br label %done
done:
  ret void
}
