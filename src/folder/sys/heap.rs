//! Keeping glibc's allocator from holding on to memory. Left alone, it doubles a server's peak.

#![cfg_attr(target_env = "gnu", expect(unsafe_code))]

/// One heap for each core rather than for each thread, since each keeps the most that it ever held, and
/// large buffers outside the heaps. Call this before starting any thread.
pub fn configure() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in [
        (libc::M_ARENA_MAX, std::thread::available_parallelism().map_or(1, usize::from) as _),
        // Above the frames that a transfer allocates all the time.
        (libc::M_MMAP_THRESHOLD, 3 << 19),
        (libc::M_TRIM_THRESHOLD, 4 << 20),
    ] {
        // SAFETY: the call takes no pointer.
        unsafe { libc::mallopt(setting, value) };
    }
}

/// Gives free pages back, between two phases that need different memory.
pub fn trim() {
    // SAFETY: the call takes no pointer.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
