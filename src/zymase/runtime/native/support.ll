; What every kernel needs round it: threads, scratch memory, and a way in from Python and from XLA.
; `library.py` fills in the names that start with a dollar sign.

declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare i32 @sched_yield()
declare i32 @posix_memalign(ptr, i64, i64)
declare i32 @madvise(ptr, i64, i32)
declare void @free(ptr)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
$FLOAT_STATE
$AFFINITY

; ---- Threads ----
; Each thread has a slot: its tasks (the next in the low half of a word, and the end in the high
; half), whether it sleeps, and the lock on which it does. A thread that has finished its own tasks
; takes those of the others, so nobody waits for a thread that is still waking up.

@slots = global [$THREADS x [16 x i64]] zeroinitializer, align 128
@job = internal global [16 x ptr] zeroinitializer, align 128
@done = internal global [16 x i64] zeroinitializer, align 128
@busy = internal global [16 x i64] zeroinitializer, align 128

define internal i1 @has_tasks(i64 %word) {
  %next = and i64 %word, 4294967295
  %end = lshr i64 %word, 32
  %has = icmp ult i64 %next, %end
  ret i1 %has
}

define internal void @work(i64 %thread) {
start:
  br label %look
look:
  %turn = phi i64 [0, %start], [%turn, %claim], [%turn, %run], [%later, %move]
  %sum = add i64 %thread, %turn
  %owner = urem i64 %sum, $THREADS
  %slot = getelementptr [16 x i64], ptr @slots, i64 %owner
  %word = load atomic i64, ptr %slot acquire, align 8
  %task = and i64 %word, 4294967295
  %end = lshr i64 %word, 32
  %has = icmp ult i64 %task, %end
  br i1 %has, label %claim, label %move
claim:
  %taken = add i64 %word, 1
  %attempt = cmpxchg ptr %slot, i64 %word, i64 %taken acq_rel monotonic
  %won = extractvalue {i64, i1} %attempt, 1
  br i1 %won, label %run, label %look
run:
  ; The job is read only now, since it cannot end while this task is open.
  %function = load ptr, ptr @job
  %context = load ptr, ptr getelementptr (ptr, ptr @job, i64 1)
  call void %function(ptr %context, i64 %task, i64 %thread)
  %before = atomicrmw add ptr @done, i64 1 release
  br label %look
move:
  %later = add i64 %turn, 1
  %more = icmp ult i64 %later, $THREADS
  br i1 %more, label %look, label %finish
finish:
  ret void
}

define void @zymase_worker(i64 %thread) {
start:
  %state = alloca i64
  call void @keep_subnormals(ptr %state)
  call void @enrol(i64 %thread)
  %slot = getelementptr [16 x i64], ptr @slots, i64 %thread
  %sleeps = getelementptr i64, ptr %slot, i64 1
  %place = getelementptr i64, ptr %slot, i64 2
  %lock = load ptr, ptr %place
  br label %spin
spin:
  %count = phi i64 [0, %start], [0, %busy], [0, %sleep], [%further, %idle]
  %word = load atomic i64, ptr %slot acquire, align 8
  %has = call i1 @has_tasks(i64 %word)
  br i1 %has, label %busy, label %idle
busy:
  call void @work(i64 %thread)
  br label %spin
idle:
  $PAUSE
  %further = add i64 %count, 1
  %is_tired = icmp ugt i64 %further, $SPINS
  br i1 %is_tired, label %announce, label %spin
announce:
  store atomic i64 1, ptr %sleeps seq_cst, align 8
  %last = load atomic i64, ptr %slot seq_cst, align 8
  %came = call i1 @has_tasks(i64 %last)
  br i1 %came, label %retract, label %sleep
retract:
  ; If the flag is gone, the lock has been released for us, and we must take it.
  %flag = atomicrmw xchg ptr %sleeps, i64 0 seq_cst
  %is_ours = icmp ne i64 %flag, 0
  br i1 %is_ours, label %busy, label %sleep
sleep:
  %got = call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %spin
}

define void @zymase_parallel(ptr %function, ptr %context, i64 %count) {
start:
  %was_busy = atomicrmw xchg ptr @busy, i64 1 acquire
  %is_free = icmp eq i64 %was_busy, 0
  br i1 %is_free, label %publish, label %alone
alone:
  %task = phi i64 [0, %start], [%following, %alone]
  call void %function(ptr %context, i64 %task, i64 0)
  %following = add i64 %task, 1
  %more = icmp ult i64 %following, %count
  br i1 %more, label %alone, label %finish
publish:
  call void @keep_apart()
  store ptr %function, ptr @job
  store ptr %context, ptr getelementptr (ptr, ptr @job, i64 1)
  store atomic i64 0, ptr @done monotonic, align 8
  br label %deal
deal:
  %thread = phi i64 [0, %publish], [%next, %dealt]
  %first = phi i64 [0, %publish], [%end, %dealt]
  %next = add i64 %thread, 1
  %scaled = mul i64 %next, %count
  %up = add i64 %scaled, $THREADS
  %just = sub i64 %up, 1
  %end = udiv i64 %just, $THREADS
  %has = icmp ult i64 %first, %end
  br i1 %has, label %give, label %dealt
give:
  %high = shl i64 %end, 32
  %word = or i64 %high, %first
  %slot = getelementptr [16 x i64], ptr @slots, i64 %thread
  store atomic i64 %word, ptr %slot seq_cst, align 8
  %sleeps = getelementptr i64, ptr %slot, i64 1
  %flag = load atomic i64, ptr %sleeps seq_cst, align 8
  %may_sleep = icmp ne i64 %flag, 0
  br i1 %may_sleep, label %rouse, label %dealt
rouse:
  %still = atomicrmw xchg ptr %sleeps, i64 0 seq_cst
  %does_sleep = icmp ne i64 %still, 0
  br i1 %does_sleep, label %wake, label %dealt
wake:
  %place = getelementptr i64, ptr %slot, i64 2
  %lock = load ptr, ptr %place
  call void @PyThread_release_lock(ptr %lock)
  br label %dealt
dealt:
  %others = icmp ult i64 %next, $THREADS
  br i1 %others, label %deal, label %join
join:
  call void @work(i64 0)
  br label %wait
wait:
  %spins = phi i64 [0, %join], [%further, %linger], [%further, %yield]
  %finished = load atomic i64, ptr @done acquire, align 8
  %is_all = icmp eq i64 %finished, %count
  br i1 %is_all, label %release, label %linger
linger:
  $PAUSE
  %further = add i64 %spins, 1
  %is_long = icmp ugt i64 %further, 2000
  br i1 %is_long, label %yield, label %wait
yield:
  %yielded = call i32 @sched_yield()
  br label %wait
release:
  store atomic i64 0, ptr @busy release, align 8
  br label %finish
finish:
  ret void
}

; ---- Scratch memory ----
; One block is kept between calls, since fresh pages cost more than most kernels. It starts with
; its size.

@spare = internal global ptr null

define internal ptr @borrow(i64 %size) {
start:
  %slot = alloca ptr
  %old = atomicrmw xchg ptr @spare, ptr null acquire
  %has = icmp ne ptr %old, null
  br i1 %has, label %measure, label %allocate
measure:
  %room = load i64, ptr %old
  %fits = icmp uge i64 %room, %size
  br i1 %fits, label %reuse, label %allocate
reuse:
  ret ptr %old
allocate:
  call void @free(ptr %old)
  %total = add i64 %size, 64
  %is_large = icmp ugt i64 %size, 2097152
  %alignment = select i1 %is_large, i64 2097152, i64 64
  %error = call i32 @posix_memalign(ptr %slot, i64 %alignment, i64 %total)
  %failed = icmp ne i32 %error, 0
  br i1 %failed, label %refuse, label %label
refuse:
  ret ptr null
label:
  %new = load ptr, ptr %slot
  %advised = select i1 %is_large, i64 %total, i64 0
  %ignored = call i32 @madvise(ptr %new, i64 %advised, i32 $HUGE_PAGES)
  store i64 %size, ptr %new
  ret ptr %new
}

define internal void @give_back(ptr %block) {
start:
  %room = load i64, ptr %block
  %is_kept = icmp ule i64 %room, $KEPT_BYTES
  br i1 %is_kept, label %keep, label %drop
keep:
  %other = atomicrmw xchg ptr @spare, ptr %block acq_rel
  br label %drop
drop:
  %spent = phi ptr [%block, %start], [%other, %keep]
  call void @free(ptr %spent)
  ret void
}

; ---- Ways in ----
; A library's directory has the addresses of its constants and of its profile's record, and then
; for each kernel its address and the bytes of its scratch.

define internal i1 @run(ptr %directory, i64 %number, ptr %table, ptr %status, ptr %log) {
start:
  %state = alloca i64
  %constants = load ptr, ptr %directory
  %second = getelementptr ptr, ptr %directory, i64 1
  %record = load ptr, ptr %second
  %row = add i64 %number, 1
  %first = getelementptr [2 x i64], ptr %directory, i64 %row
  %kernel = load ptr, ptr %first
  %last = getelementptr i64, ptr %first, i64 1
  %size = load i64, ptr %last
  %needs = icmp ne i64 %size, 0
  br i1 %needs, label %ask, label %call
ask:
  %borrowed = call ptr @borrow(i64 %size)
  %has = icmp ne ptr %borrowed, null
  br i1 %has, label %call, label %refuse
refuse:
  ret i1 false
call:
  %block = phi ptr [null, %start], [%borrowed, %ask]
  %scratch = getelementptr i8, ptr %block, i64 64
  call void @keep_subnormals(ptr %state)
  call void %kernel(ptr %table, ptr %scratch, ptr %constants, ptr %status, ptr %log, ptr %record)
  call void @restore(ptr %state)
  br i1 %needs, label %return, label %finish
return:
  call void @give_back(ptr %block)
  br label %finish
finish:
  ret i1 true
}

; From Python, with a tuple of NumPy arrays: the directory, the log of signals, the status, the
; arguments and the results. Returns 0 if there was no memory.
define i32 @zymase_call(ptr %tuple) {
start:
  %length = getelementptr i8, ptr %tuple, i64 $AFTER_HEADER
  %count = load i64, ptr %length
  %items = getelementptr i8, ptr %tuple, i64 $ITEMS
  %all = alloca ptr, i64 %count
  br label %next
next:
  %i = phi i64 [0, %start], [%j, %next]
  %item = getelementptr ptr, ptr %items, i64 %i
  %array = load ptr, ptr %item
  %field = getelementptr i8, ptr %array, i64 $AFTER_HEADER
  %data = load ptr, ptr %field
  %place = getelementptr ptr, ptr %all, i64 %i
  store ptr %data, ptr %place
  %j = add i64 %i, 1
  %more = icmp ult i64 %j, %count
  br i1 %more, label %next, label %call
call:
  %directory = load ptr, ptr %all
  %second = getelementptr ptr, ptr %all, i64 1
  %log = load ptr, ptr %second
  %third = getelementptr ptr, ptr %all, i64 2
  %status = load ptr, ptr %third
  %table = getelementptr ptr, ptr %all, i64 3
  %ran = call i1 @run(ptr %directory, i64 0, ptr %table, ptr %status, ptr %log)
  %answer = zext i1 %ran to i32
  ret i32 %answer
}

define internal ptr @data_of(ptr %buffers, i64 %i) {
  %place = getelementptr ptr, ptr %buffers, i64 %i
  %buffer = load ptr, ptr %place
  %field = getelementptr i8, ptr %buffer, i64 $BUFFER_DATA
  %data = load ptr, ptr %field
  ret ptr %data
}

@no_memory = internal constant [35 x i8] c"Out of memory for a kernel's work.\00"

; From XLA. `hlo/abi.py` lists the operands.
define ptr @zymase_handler(ptr %frame) {
start:
  %quiet = alloca i64
  %report = alloca {i64, ptr, ptr, i32}
  %extensions = getelementptr i8, ptr %frame, i64 $FRAME_EXTENSION
  %extension = load ptr, ptr %extensions
  %is_extended = icmp ne ptr %extension, null
  br i1 %is_extended, label %classify, label %unpack
classify:
  %kind_field = getelementptr i8, ptr %extension, i64 $EXTENSION_TYPE
  %kind = load i32, ptr %kind_field
  %is_question = icmp eq i32 %kind, 1
  br i1 %is_question, label %describe, label %unpack
describe:
  %metadata_field = getelementptr i8, ptr %extension, i64 $EXTENSION_METADATA
  %metadata = load ptr, ptr %metadata_field
  %version = getelementptr i8, ptr %metadata, i64 $METADATA_MAJOR
  store <3 x i32> <i32 0, i32 3, i32 0>, ptr %version, align 4
  ret ptr null
unpack:
  %given_field = getelementptr i8, ptr %frame, i64 $FRAME_ARG_COUNT
  %given = load i64, ptr %given_field
  %args_field = getelementptr i8, ptr %frame, i64 $FRAME_ARGS
  %args = load ptr, ptr %args_field
  %results_field = getelementptr i8, ptr %frame, i64 $FRAME_RESULTS
  %results = load ptr, ptr %results_field
  %header = call ptr @data_of(ptr %args, i64 0)
  %directory = call ptr @data_of(ptr %args, i64 1)
  %log = call ptr @data_of(ptr %args, i64 2)
  %fields = load [3 x i64], ptr %header
  %number = extractvalue [3 x i64] %fields, 0
  %arg_count = extractvalue [3 x i64] %fields, 1
  %result_count = extractvalue [3 x i64] %fields, 2
  %count = add i64 %arg_count, %result_count
  %table = alloca ptr, i64 %count
  %plain = add i64 %arg_count, 3
  %has_status = icmp ugt i64 %given, %plain
  br i1 %has_status, label %inherit, label %fill
inherit:
  %numbering = call ptr @data_of(ptr %args, i64 %plain)
  %both = load [2 x i64], ptr %numbering
  %earlier = extractvalue [2 x i64] %both, 0
  %bytes = extractvalue [2 x i64] %both, 1
  %after = add i64 %plain, 1
  %old = call ptr @data_of(ptr %args, i64 %after)
  %new = call ptr @data_of(ptr %results, i64 %result_count)
  call void @llvm.memcpy.p0.p0.i64(ptr %new, ptr %old, i64 %bytes, i1 false)
  %failure = load i64, ptr %old
  %has_failed = icmp ne i64 %failure, 0
  br i1 %has_failed, label %finish, label %fill
fill:
  %status = phi ptr [%quiet, %unpack], [%new, %inherit]
  %base = phi i64 [0, %unpack], [%earlier, %inherit]
  store i64 0, ptr %status
  br label %next
next:
  %i = phi i64 [0, %fill], [%j, %store]
  %more = icmp ult i64 %i, %count
  br i1 %more, label %choose, label %call
choose:
  %is_arg = icmp ult i64 %i, %arg_count
  br i1 %is_arg, label %argument, label %result
argument:
  %position = add i64 %i, 3
  %operand = call ptr @data_of(ptr %args, i64 %position)
  %flag_field = getelementptr i64, ptr %header, i64 %position
  %flag = load i64, ptr %flag_field
  %is_address = icmp ne i64 %flag, 0
  br i1 %is_address, label %follow, label %store
follow:
  %address = load ptr, ptr %operand
  br label %store
result:
  %own = sub i64 %i, %arg_count
  %output = call ptr @data_of(ptr %results, i64 %own)
  br label %store
store:
  %data = phi ptr [%operand, %argument], [%address, %follow], [%output, %result]
  %place = getelementptr ptr, ptr %table, i64 %i
  store ptr %data, ptr %place
  %j = add i64 %i, 1
  br label %next
call:
  %ran = call i1 @run(ptr %directory, i64 %number, ptr %table, ptr %status, ptr %log)
  %site = load i64, ptr %status
  %is_fine = icmp eq i64 %site, 0
  %shifted = add i64 %site, %base
  %final = select i1 %is_fine, i64 0, i64 %shifted
  store i64 %final, ptr %status
  br i1 %ran, label %finish, label %refuse
refuse:
  store {i64, ptr, ptr, i32} {i64 28, ptr null, ptr @no_memory, i32 8}, ptr %report
  %api_field = getelementptr i8, ptr %frame, i64 $FRAME_API
  %api = load ptr, ptr %api_field
  %create_field = getelementptr i8, ptr %api, i64 $API_ERROR_CREATE
  %create = load ptr, ptr %create_field
  %error = call ptr %create(ptr %report)
  ret ptr %error
finish:
  ret ptr null
}
