//! Worker threads that spin briefly between jobs, then sleep.
//!
//! The caller works too, and never waits for a worker that has not started: a late one finds the job closed.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Long enough to bridge the serial steps of a run, and short enough not to matter when idle.
const SPIN: Duration = Duration::from_micros(300);

/// The state is a job number, this bit while workers may join, and below it how many have.
const OPEN: u64 = 1 << 20;
const NEXT_JOB: u64 = OPEN << 1;

type Job<'a> = &'a (dyn Fn(usize) + Sync);

#[derive(Debug)]
pub struct Pool {
    shared: Arc<Shared>,
    threads: usize,
    workers: OnceLock<Vec<JoinHandle<()>>>,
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
    stop: AtomicBool,
    panicked: AtomicBool,
}

impl Pool {
    /// A pool of `threads`, counting the caller. The workers start when there is first a job for them.
    pub fn new(threads: usize) -> Pool {
        let cursors = Mutex::new((0..threads).map(|_| Padded::default()).collect());
        Pool { shared: Arc::default(), threads, workers: OnceLock::new(), cursors }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Calls `task(number, thread)` for each number below `tasks`, on at most `threads` threads. Each thread starts on
    /// its own contiguous share, which keeps data in its cache from one job to the next, and then helps the others.
    pub fn run(&self, tasks: usize, threads: usize, task: impl Fn(usize, usize) + Sync) {
        let threads = threads.min(tasks).min(self.threads());
        // If another caller has the workers, they have enough to do.
        let Some(cursors) = (threads > 1).then(|| self.cursors.try_lock().ok()).flatten() else {
            return (0..tasks).for_each(|number| task(number, 0));
        };
        let (cursors, start) = (&cursors[..threads], |share: usize| (tasks * share).div_ceil(threads));
        cursors.iter().enumerate().for_each(|(share, cursor)| cursor.0.store(start(share), Relaxed));
        self.lead(&|thread| {
            for share in (thread..threads).chain(0..thread).filter(|_| thread < threads) {
                let claims = std::iter::repeat_with(|| cursors[share].0.fetch_add(1, Relaxed));
                claims.take_while(|number| *number < start(share + 1)).for_each(|number| task(number, thread));
            }
        });
    }

    fn spawn(&self, index: usize) -> std::io::Result<JoinHandle<()>> {
        let shared = self.shared.clone();
        thread::Builder::new().name(format!("tenon-{index}")).stack_size(8 << 20).spawn(move || shared.work(index))
    }

    fn lead(&self, job: Job) {
        let shared = &*self.shared;
        shared.job.store((&raw const job).cast_mut().cast(), Relaxed);
        shared.state.fetch_add(NEXT_JOB + OPEN, SeqCst);
        // If the system refuses a thread, the others take its share.
        let workers =
            self.workers.get_or_init(|| (1..self.threads).filter_map(|index| self.spawn(index).ok()).collect());
        if shared.sleepers.load(SeqCst) > 0 {
            workers.iter().for_each(|worker| worker.thread().unpark());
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
        assert!(!shared.panicked.swap(false, Relaxed), "a task panicked");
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
        if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| job(thread))).is_err() {
            self.panicked.store(true, Relaxed);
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
                // The system may have put this thread on the leader's core.
                thread::yield_now();
            }
            if idle > SPIN {
                self.sleepers.fetch_add(1, SeqCst);
                if self.state.load(SeqCst) / NEXT_JOB == seen {
                    thread::park();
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
        for worker in self.workers.take().unwrap_or_default() {
            worker.thread().unpark();
            _ = worker.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_even_with_several_callers() {
        let pool = Pool::new(3);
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
