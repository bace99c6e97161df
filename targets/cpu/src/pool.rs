//! Worker threads that spin briefly between jobs, then sleep.
//!
//! The caller works too, and never waits for a worker that has not started: a late one finds the job closed.

#![allow(unsafe_code)]

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::fork::Delay;
use crate::memory::ensure_pages;
use crate::placement::{current_core, leave_core};

/// Long enough to bridge the serial steps of a run, and short enough not to matter when idle.
const SPIN: Duration = Duration::from_micros(300);

const STACK: usize = 8 << 20;

/// The state is a job number, this bit while workers may join, and below it how many have.
const OPEN: u64 = 1 << 20;
const NEXT_JOB: u64 = OPEN << 1;

type Job<'a> = &'a (dyn Fn(usize) + Sync);

#[derive(Debug)]
pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    process: u32,
    /// The next task of each thread's share. Whoever holds the lock leads the workers.
    cursors: Mutex<Vec<Padded<AtomicUsize>>>,
}

#[derive(Debug, Default)]
#[repr(align(128))]
struct Padded<T>(T);

#[derive(Debug, Default)]
#[repr(align(128))]
struct Shared {
    state: AtomicU64,
    /// Points at a `Job` on the leader's stack, from before the job opens until every worker has left it.
    job: AtomicPtr<()>,
    sleepers: AtomicUsize,
    /// Where the leader was when it last started or woke the workers.
    leader_core: AtomicUsize,
    stop: AtomicBool,
    /// What a task of the current job panicked with.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Pool {
    /// A pool of `threads`, counting the caller. Each worker first calls `prepare`, and no job waits for that.
    pub fn new(threads: usize, prepare: impl Fn() + Send + Copy + 'static) -> Pool {
        let shared = Arc::new(Shared { leader_core: current_core().into(), ..Shared::default() });
        let spawn = |index: usize| {
            // A thread that gets its stack, but no memory for its own variables, ends the process.
            ensure_pages(4 * STACK).ok()?;
            let (shared, starting) = (shared.clone(), Delay::new());
            thread::Builder::new()
                .name(format!("tenon-{index}"))
                .stack_size(STACK)
                .spawn(move || {
                    leave_core(shared.leader_core.load(Relaxed));
                    prepare();
                    drop(starting);
                    shared.work(index);
                })
                .ok()
        };
        // If the system refuses a thread, the pool is smaller.
        let workers: Vec<_> = (1..threads).map_while(spawn).collect();
        Pool {
            cursors: Mutex::new((0..=workers.len()).map(|_| Padded::default()).collect()),
            shared,
            workers,
            process: std::process::id(),
        }
    }

    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// Calls `task(number, thread)` for each number below `tasks`, on at most `threads` threads. Each thread starts on
    /// its own contiguous share, which keeps data in its cache from one job to the next, and then helps the others.
    pub fn run(&self, tasks: usize, threads: usize, task: impl Fn(usize, usize) + Sync) {
        let threads = threads.min(tasks).min(self.threads());
        // If another caller has the workers, they have enough to do.
        let Some(leadership) = (threads > 1).then(|| self.cursors.try_lock().ok()).flatten() else {
            return (0..tasks).for_each(|number| task(number, 0));
        };
        let (cursors, start) = (&leadership[..threads], |share: usize| (tasks * share).div_ceil(threads));
        cursors.iter().enumerate().for_each(|(share, cursor)| cursor.0.store(start(share), Relaxed));
        self.lead(&|thread| {
            for share in (thread..threads).chain(0..thread).filter(|_| thread < threads) {
                let claims = std::iter::repeat_with(|| cursors[share].0.fetch_add(1, Relaxed));
                claims.take_while(|number| *number < start(share + 1)).for_each(|number| task(number, thread));
            }
        });
        let panic = self.shared.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        // Unwinding would poison the lock, and nobody could lead the workers again.
        drop(leadership);
        if let Some(payload) = panic {
            resume_unwind(payload);
        }
    }

    fn lead(&self, job: Job) {
        let shared = &*self.shared;
        shared.job.store((&raw const job).cast_mut().cast(), Relaxed);
        shared.state.fetch_add(NEXT_JOB + OPEN, SeqCst);
        if shared.sleepers.load(SeqCst) > 0 {
            shared.leader_core.store(current_core(), Relaxed);
            self.workers.iter().for_each(|worker| worker.thread().unpark());
        }
        shared.attempt(job, 0);
        shared.state.fetch_and(!OPEN, Relaxed);
        for spins in 0_u64.. {
            match shared.state.load(Acquire) % OPEN {
                0 => break,
                // A worker that has lost its core may need this one.
                _ if spins > 10_000 => thread::yield_now(),
                _ => std::hint::spin_loop(),
            }
        }
    }
}

impl Shared {
    fn work(&self, index: usize) {
        let mut seen = 0;
        while let Some(job) = self.next_job(seen) {
            seen = job;
            if let Ok(joined) =
                self.state.fetch_update(Acquire, Relaxed, |state| (state & OPEN != 0).then_some(state + 1))
            {
                seen = joined / NEXT_JOB;
                // SAFETY: this thread is counted in the state, so the leader is still inside `lead`.
                self.attempt(unsafe { *self.job.load(Relaxed).cast::<Job>() }, index);
                self.state.fetch_sub(1, Release);
            }
        }
    }

    /// Runs a job without unwinding, which would free it under the other threads or leave them waiting.
    fn attempt(&self, job: Job, thread: usize) {
        if let Err(payload) = catch_unwind(AssertUnwindSafe(|| job(thread))) {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(payload);
        }
    }

    /// Waits for a job after `seen`; `None` when the pool is dropped.
    fn next_job(&self, seen: u64) -> Option<u64> {
        let mut idle_since = Instant::now();
        while !self.stop.load(SeqCst) {
            for _ in 0..64 {
                match self.state.load(Relaxed) / NEXT_JOB {
                    job if job == seen => std::hint::spin_loop(),
                    job => return Some(job),
                }
            }
            let idle = idle_since.elapsed();
            if idle > SPIN / 10 {
                // There may be more threads than cores.
                thread::yield_now();
            }
            if idle > SPIN {
                self.sleepers.fetch_add(1, SeqCst);
                if self.state.load(SeqCst) / NEXT_JOB == seen {
                    thread::park();
                    leave_core(self.leader_core.load(Relaxed));
                }
                self.sleepers.fetch_sub(1, SeqCst);
                idle_since = Instant::now();
            }
        }
        None
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.stop.store(true, SeqCst);
        if std::process::id() != self.process {
            // A forked process has none of the workers, and would wait for them for ever.
            return std::mem::forget(std::mem::take(&mut self.workers));
        }
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            _ = worker.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_workers_still_help_after_a_task_has_panicked() {
        let pool = Pool::new(2, || {});
        let panic = catch_unwind(AssertUnwindSafe(|| pool.run(2, 2, |_, _| panic!("on purpose")))).unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&"on purpose"));
        // Each task waits for the other, so one thread cannot do both.
        let (started, deadline) = (AtomicUsize::new(0), Instant::now() + Duration::from_secs(60));
        pool.run(2, 2, |_, _| {
            started.fetch_add(1, SeqCst);
            while started.load(SeqCst) < 2 {
                assert!(Instant::now() < deadline, "no worker has joined");
                thread::yield_now();
            }
        });
    }

    #[test]
    fn every_task_runs_once_even_with_several_callers() {
        let pool = Pool::new(3, || {});
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    for tasks in 0..200 {
                        let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
                        pool.run(tasks, 1 + tasks % 4, |number, _| _ = runs[number].fetch_add(1, Relaxed));
                        assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
                    }
                });
            }
        });
    }
}
