//! Makes `fork` wait for a moment at which the child can go on.
//!
//! A child has only the thread that forked. A lock that another thread held, be it a model's, a lazy table's or the
//! allocator's, would stay locked for ever. So work that takes locks is done under a [`Delay`], and a fork waits until
//! there is none. New work waits for the fork in turn.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

/// How many delays there are, and this bit from when a fork is asked for until it is done.
static STATE: AtomicUsize = AtomicUsize::new(0);
const FORKING: usize = 1 << (usize::BITS - 1);

thread_local!(static IS_DELAYING: Cell<bool> = const { Cell::new(false) });

/// No fork happens while this lives.
#[derive(Debug)]
pub(crate) struct Delay(());

/// Does some work, during which no other thread forks.
pub fn delaying_forks<T>(work: impl FnOnce() -> T) -> T {
    if IS_DELAYING.get() {
        return work();
    }
    enter();
    let _leave = Finally(leave);
    work()
}

/// Lets other threads fork during a part of such work that holds no lock, or that waits for another thread.
pub fn allowing_forks<T>(work: impl FnOnce() -> T) -> T {
    if !IS_DELAYING.get() {
        return work();
    }
    leave();
    let _enter = Finally(enter);
    work()
}

impl Delay {
    /// A delay that another thread can end.
    pub fn new() -> Delay {
        delaying_forks(|| STATE.fetch_add(1, Relaxed));
        Delay(())
    }
}

impl Drop for Delay {
    fn drop(&mut self) {
        STATE.fetch_sub(1, Release);
    }
}

struct Finally(fn());

impl Drop for Finally {
    fn drop(&mut self) {
        self.0();
    }
}

fn enter() {
    // Unlike a `Once`, a flag cannot be left half set in a child.
    static HAS_HANDLERS: AtomicBool = AtomicBool::new(false);
    if !HAS_HANDLERS.load(Relaxed) && !HAS_HANDLERS.swap(true, Relaxed) {
        install_handlers();
    }
    wait_until(|| STATE.fetch_update(Acquire, Relaxed, |state| (state & FORKING == 0).then_some(state + 1)).is_ok());
    IS_DELAYING.set(true);
}

fn leave() {
    IS_DELAYING.set(false);
    STATE.fetch_sub(1, Release);
}

/// Forks are rare, and polling leaves the child no queue of waiters that are not there.
fn wait_until(holds: impl Fn() -> bool) {
    while !holds() {
        std::thread::sleep(Duration::from_micros(100));
    }
}

#[cfg(unix)]
fn install_handlers() {
    extern "C" fn before() {
        wait_until(|| STATE.fetch_or(FORKING, Acquire) & FORKING == 0);
        // A driver may fork from within a run.
        wait_until(|| STATE.load(Acquire) == FORKING + usize::from(IS_DELAYING.get()));
    }
    extern "C" fn after() {
        STATE.fetch_and(!FORKING, Release);
    }
    // SAFETY: the handlers never unwind, and the one that runs in the child only changes an atomic.
    unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
}

#[cfg(not(unix))]
fn install_handlers() {}
