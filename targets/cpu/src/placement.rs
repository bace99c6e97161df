//! Keeps a worker off its leader's core.
//!
//! Linux may start or wake a thread on the core of the thread that asked, and leave the two to share it for
//! milliseconds while another core idles. A worker that finds itself there steps aside once. It is never pinned.

/// The core that the calling thread is on.
#[cfg(target_os = "linux")]
pub fn current_core() -> usize {
    rustix::thread::sched_getcpu()
}

/// Moves the calling thread to another core that it may use, if it is on this one and there is another.
#[cfg(target_os = "linux")]
pub fn leave_core(core: usize) {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

    if let (true, Ok(allowed)) = (current_core() == core && core < CpuSet::MAX_CPU, sched_getaffinity(None)) {
        let mut others = allowed;
        others.unset(core);
        // This is only a hint, and it fails if there are no others.
        if sched_setaffinity(None, &others).is_ok() {
            _ = sched_setaffinity(None, &allowed);
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub fn current_core() -> usize {
    0
}

#[cfg(not(target_os = "linux"))]
pub fn leave_core(_: usize) {}
