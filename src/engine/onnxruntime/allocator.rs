//! The allocator that all sessions share, through which a run's tensors are metered.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::transmute;
use std::ptr;
use std::sync::OnceLock;

use ort::AsPointer;
use ort::environment::Environment;
use ort::sys::{OrtAllocator, OrtMemoryInfo};

use super::values::call;
use crate::engine::{EngineError, Run};
use crate::memory::{Block, Reservation};

/// The library's kernels rely on this alignment, and may read this far past a buffer's end.
const ALIGNMENT: usize = 64;
/// Smaller buffers come from `malloc`.
const LEAST_BLOCK_BYTES: usize = 256 << 10;

/// The library's header declares this without saying that it may throw, though it does.
type Allocate = unsafe extern "system-unwind" fn(*mut OrtAllocator, usize) -> *mut c_void;
type DeclaredAllocate = unsafe extern "system" fn(*mut OrtAllocator, usize) -> *mut c_void;

/// The library's own allocator, which describes ours and throws for it.
struct Builtin {
    allocator: *mut OrtAllocator,
    allocate: Allocate,
    info: *const OrtMemoryInfo,
}

// SAFETY: the pointers lead to statics of the library, which any thread may use.
unsafe impl Send for Builtin {}
// SAFETY: as for `Send`.
unsafe impl Sync for Builtin {}

static BUILTIN: OnceLock<Builtin> = OnceLock::new();

thread_local! {
    /// The call that this thread is making, or null.
    static CURRENT: Cell<*const Call<'static>> = const { Cell::new(ptr::null()) };
}

struct Call<'a> {
    run: &'a Run,
    refusal: Cell<Option<EngineError>>,
    /// What [`reserve_scratch`] was last granted, and how many bytes that is.
    scratch: Cell<Option<(Reservation, usize)>>,
}

impl Call<'_> {
    fn release_scratch(&self) {
        if let (Some((_reservation, bytes)), Some(meter)) = (self.scratch.take(), self.run.meter()) {
            meter.count_freed(bytes);
        }
    }
}

/// Lies just before each buffer, and says how to free it.
struct Header {
    bytes: usize,
    owner: Owner,
}

enum Owner {
    Malloc(*mut c_void),
    Block(Block),
}

const _: () = assert!(size_of::<Header>() <= ALIGNMENT);

pub(super) fn register(environment: &Environment) -> ort::Result<()> {
    let (mut allocator, mut info) = (ptr::null_mut(), ptr::null());
    // SAFETY: the out-pointers are valid, and the default allocator lives as long as the library. The two
    // function types are called alike, and only the library calls ours. Ours is leaked, so it outlives
    // every session.
    unsafe {
        call!(GetAllocatorWithDefaultOptions(&mut allocator))?;
        call!(AllocatorGetInfo(allocator, &mut info))?;
        let declared = (*allocator).Alloc.ok_or_else(|| ort::Error::new("its allocator is incomplete"))?;
        BUILTIN.get_or_init(|| Builtin {
            allocator,
            allocate: transmute::<DeclaredAllocate, Allocate>(declared),
            info,
        });
        let ours = Box::leak(Box::new(OrtAllocator::default()));
        ours.Alloc = Some(transmute::<Allocate, DeclaredAllocate>(allocate));
        ours.Free = Some(free);
        ours.Info = Some(describe);
        call!(RegisterAllocator(environment.ptr().cast_mut(), ours))
    }
}

/// Charges to `run` what the library allocates on this thread during `work`. Also returns why an
/// allocation was refused, if one was, since the library reports that only as text.
pub(super) fn metered<T>(run: &Run, work: impl FnOnce() -> T) -> (T, Option<EngineError>) {
    struct Clear;
    impl Drop for Clear {
        fn drop(&mut self) {
            CURRENT.set(ptr::null());
        }
    }
    let call = Call { run, refusal: Cell::new(None), scratch: Cell::new(None) };
    let _clear = Clear;
    CURRENT.set(ptr::from_ref(&call).cast());
    let outcome = work();
    call.release_scratch();
    (outcome, call.refusal.take())
}

/// Reserves working memory that an operator is about to take from elsewhere than this allocator.
///
/// The reservation lasts until the run next allocates. By then the operator has written to that memory, so
/// the cgroup counts it. `bytes` is not called for a quick run.
pub(super) fn reserve_scratch(bytes: impl FnOnce() -> usize) -> ort::Result<()> {
    with_current(|call| {
        let Some(call) = call.filter(|call| call.run.meter().is_some()) else { return Ok(()) };
        call.release_scratch();
        let bytes = bytes();
        call.scratch.set(Some((call.run.reserve(|| bytes).map_err(fail_run)?, bytes)));
        Ok(())
    })
}

/// For our own operators: the error to give the library, so that `metered` returns this one with its type.
pub(super) fn fail_run(error: EngineError) -> ort::Error {
    let for_library = ort::Error::new(error.to_string());
    with_current(|call| call.map(|call| call.refusal.set(Some(error))));
    for_library
}

/// For our own operators: fails once the run has been told to stop. The library looks only between nodes.
pub(super) fn check_stop() -> ort::Result<()> {
    with_current(|call| call.map_or(Ok(()), |call| call.run.check_stop())).map_err(fail_run)
}

fn with_current<T>(work: impl FnOnce(Option<&Call>) -> T) -> T {
    // SAFETY: `metered` clears the pointer before the call that it leads to goes out of scope.
    work(unsafe { CURRENT.get().as_ref() })
}

extern "system-unwind" fn allocate(_: *mut OrtAllocator, bytes: usize) -> *mut c_void {
    let buffer = with_current(|call| match call {
        Some(call) => {
            call.release_scratch();
            for_run(call.run, bytes).map_err(|error| call.refusal.set(Some(error))).ok()
        }
        // Weights, and the scratch space of the library's own threads, where an exception would be fatal.
        None => from_malloc(bytes),
    });
    buffer.unwrap_or_else(|| {
        // The library never checks for null. It expects `std::bad_alloc`, which Rust cannot throw, so its
        // own allocator is asked for more than any address space holds.
        let Some(builtin) = BUILTIN.get() else { return ptr::null_mut() };
        // SAFETY: the allocator is live. The exception passes only through frames that allow unwinding and
        // do not catch, back into the library.
        unsafe { (builtin.allocate)(builtin.allocator, isize::MAX as usize) }
    })
}

fn for_run(run: &Run, bytes: usize) -> Result<*mut c_void, EngineError> {
    let refused = || EngineError::Failed(format!("the system would not allocate {bytes} bytes"));
    let padded = bytes.saturating_add(2 * ALIGNMENT);
    if bytes < LEAST_BLOCK_BYTES {
        let _reservation = run.reserve(|| padded)?;
        return from_malloc(bytes).ok_or_else(refused);
    }
    let block = match Block::reuse(padded) {
        Some(block) => {
            run.meter().inspect(|meter| meter.count_taken(padded));
            block
        }
        None => {
            let _reservation = run.reserve(|| padded)?;
            Block::map(padded).ok_or_else(refused)?
        }
    };
    // SAFETY: the block begins a page, and has room for a header and the buffer.
    Ok(unsafe {
        with_header(block.start().add(ALIGNMENT), Header { bytes: padded, owner: Owner::Block(block) })
    })
}

/// Aligns by hand, because glibc's `posix_memalign` is slower and fragments its heap.
fn from_malloc(bytes: usize) -> Option<*mut c_void> {
    let padded = bytes.checked_add(2 * ALIGNMENT)?;
    // SAFETY: the buffer begins at most two alignments into the allocation, which leaves room for a header
    // before it, and for its bytes and one more alignment after.
    unsafe {
        let start = ptr::NonNull::new(libc::malloc(padded.checked_add(ALIGNMENT)?))?.as_ptr();
        let buffer = start.cast::<u8>().add(2 * ALIGNMENT - start.addr() % ALIGNMENT);
        Some(with_header(buffer, Header { bytes: padded, owner: Owner::Malloc(start) }))
    }
}

/// # Safety
/// `buffer` must be aligned, and follow [`ALIGNMENT`] bytes of the same allocation.
unsafe fn with_header(buffer: *mut u8, header: Header) -> *mut c_void {
    // SAFETY: the caller promises the room, and a header fits in it.
    unsafe { buffer.cast::<Header>().sub(1).write(header) };
    buffer.cast()
}

unsafe extern "system" fn free(_: *mut OrtAllocator, buffer: *mut c_void) {
    if buffer.is_null() {
        return;
    }
    // SAFETY: the library frees each buffer once, and only those that `allocate` gave it.
    let Header { bytes, owner } = unsafe { buffer.cast::<Header>().sub(1).read() };
    match owner {
        // SAFETY: this is the pointer that `malloc` returned.
        Owner::Malloc(start) => unsafe { libc::free(start) },
        Owner::Block(block) => block.recycle(),
    }
    with_current(|call| {
        call.and_then(|call| call.run.meter()).inspect(|meter| meter.count_freed(bytes));
    });
}

extern "system" fn describe(_: *const OrtAllocator) -> *const OrtMemoryInfo {
    BUILTIN.get().map_or(ptr::null(), |builtin| builtin.info)
}
