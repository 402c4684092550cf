; Linux often wakes a thread on the core of the one that woke it, and leaves both there for many
; milliseconds while another core idles. So our threads may use any core but their caller's.

declare i32 @sched_getcpu()
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @sched_setaffinity(i32, i64, ptr)
declare i64 @syscall(i64, ...)

@avoided = internal global i32 -1
@names = internal global [$THREADS x i32] zeroinitializer

define internal void @enrol(i64 %thread) {
  %wide = call i64 (i64, ...) @syscall(i64 $GETTID)
  %name = trunc i64 %wide to i32
  %place = getelementptr i32, ptr @names, i64 %thread
  store atomic i32 %name, ptr %place seq_cst, align 4
  store atomic i32 -1, ptr @avoided seq_cst, align 4
  ret void
}

define internal void @keep_apart() {
start:
  %cores = alloca [128 x i8], align 8
  %core = call i32 @sched_getcpu()
  %before = load atomic i32, ptr @avoided monotonic, align 4
  %has_moved = icmp ne i32 %core, %before
  %fits = icmp ult i32 %core, 1024
  %is_new = and i1 %has_moved, %fits
  br i1 %is_new, label %ask, label %finish
ask:
  store atomic i32 %core, ptr @avoided seq_cst, align 4
  %error = call i32 @sched_getaffinity(i32 0, i64 128, ptr %cores)
  %is_known = icmp eq i32 %error, 0
  br i1 %is_known, label %clear, label %finish
clear:
  %index = lshr i32 %core, 3
  %place = getelementptr i8, ptr %cores, i32 %index
  %narrow = trunc i32 %core to i8
  %shift = and i8 %narrow, 7
  %bit = shl i8 1, %shift
  %old = load i8, ptr %place
  %new = xor i8 %old, %bit
  store i8 %new, ptr %place
  br label %next
next:
  %thread = phi i64 [0, %clear], [%following, %moved]
  %entry = getelementptr i32, ptr @names, i64 %thread
  %name = load atomic i32, ptr %entry seq_cst, align 4
  %exists = icmp ne i32 %name, 0
  br i1 %exists, label %move, label %moved
move:
  %ignored = call i32 @sched_setaffinity(i32 %name, i64 128, ptr %cores)
  br label %moved
moved:
  %following = add i64 %thread, 1
  %more = icmp ult i64 %following, $THREADS
  br i1 %more, label %next, label %finish
finish:
  ret void
}
