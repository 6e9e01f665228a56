//! What black-box tests share: nodes in temporary roots, their commands and daemons, and waiting.
//!
//! A test binary includes it with `#[path = "../support/mod.rs"] mod support;`.

#![allow(dead_code, unused_imports, reason = "each test binary uses a part of it")]

mod daemon;
mod link;
mod node;
mod port;
mod process;

use std::fmt::Debug;
use std::time::{Duration, Instant};

pub use daemon::Daemon;
pub use link::Link;
pub use node::Node;
pub use port::Port;
pub use process::{Output, Running, run};

/// The program under test.
pub const BINARY: &str = env!("CARGO_BIN_EXE_shared-state");
/// How long anything may take before the test fails. It allows for a heavily loaded machine.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Returns the first result of `probe`, and fails the test if there is none by the [`DEADLINE`].
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < DEADLINE, "waited in vain until {what}");
        let pause = start.elapsed() / 4;
        std::thread::sleep(pause.clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
}

/// [`wait_for`] a condition.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Waits until `probe` gives `expected`. A failure shows the start of what it gave last.
#[track_caller]
pub fn wait_for_equal<T: PartialEq + Debug>(what: &str, expected: T, mut probe: impl FnMut() -> T) {
    let start = Instant::now();
    let is_over = || start.elapsed() > DEADLINE - DEADLINE / 10;
    let found = wait_for(what, || Some(probe()).filter(|found| *found == expected || is_over()));
    let [shown, wanted] = [&found, &expected].map(|value| format!("{value:?}"));
    assert!(found == expected, "{what}: {shown:.400}, and not {wanted:.400}");
}
