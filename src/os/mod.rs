//! All that touches the operating system, apart from the daemon's sockets. Nothing here decides anything,
//! and the simulator uses none of it.

pub mod batman;
pub mod clock;
pub mod complaints;
pub mod config_files;
pub mod disk;
pub mod interfaces;
pub mod key_file;
pub mod locks;
pub mod machine;
pub mod neighbours;
mod netlink;
pub mod ping;
pub mod presence;
pub mod process;
pub mod program;
pub mod route;
pub mod system;
