//! The `shared-state` program, under all its names.

fn main() -> std::process::ExitCode {
    shared_state::main().into()
}
