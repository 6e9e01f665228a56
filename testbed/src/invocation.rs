//! How the user has called this program, for messages that say how to call it again.

use std::env;

use anyhow::Result;

/// How the user has called this program.
pub fn own_name() -> String {
    let path = env::current_exe().unwrap_or_default();
    match env::var_os("CARGO") {
        Some(_) => "cargo testbed".into(),
        None => shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into(),
    }
}

pub fn repeat_command() -> Result<String> {
    let arguments: Vec<String> =
        env::args_os().skip(1).map(|argument| argument.to_string_lossy().into()).collect();
    Ok(format!("{} {}", own_name(), shlex::try_join(arguments.iter().map(String::as_str))?))
}
