//! Work on other threads. A panic in one fails the run, which still reports and cleans up.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, ScopedJoinHandle};

use anyhow::{Result, anyhow};

/// How many nodes are booted or read side by side.
const PARALLEL: usize = 8;

pub fn join<T>(thread: ScopedJoinHandle<'_, Result<T>>) -> Result<T> {
    thread.join().map_err(|_| anyhow!("a thread of the testbed panicked"))?
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Does `work` for each item, on a few threads, and returns the results in order.
pub fn side_by_side<I: Send, T: Send>(
    items: Vec<I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let size = items.len().div_ceil(PARALLEL);
    let mut items = items.into_iter().peekable();
    thread::scope(|scope| {
        let mut threads = Vec::new();
        while items.peek().is_some() {
            let (share, work) = (items.by_ref().take(size).collect::<Vec<_>>(), &work);
            threads.push(scope.spawn(move || Ok(share.into_iter().map(work).collect::<Vec<_>>())));
        }
        let shares: Vec<_> = threads.into_iter().map(join).collect::<Result<_>>()?;
        shares.into_iter().flatten().collect()
    })
}
