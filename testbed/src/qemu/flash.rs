//! NOR flash that outlives a power cut: a range of the guest's RAM, which is a file on the host.
//! The host can therefore watch the guest write, and pick the worst moment for a cut.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;

/// The guest's RAM, and the range of it that the kernel leaves alone, in MiB.
pub const RAM: u64 = 96;
const START: u64 = 64;
const END: u64 = 68;
/// The MiB at the end of the RAM, where QEMU puts the initramfs.
const TOP: u64 = 8;
const ERASE_BLOCK: usize = 64 * 1024;

pub struct Flash {
    ram: File,
    size: usize,
}

impl Flash {
    /// Makes a file of RAM whose flash is erased.
    pub fn erased(path: &Path, kib: u32) -> Result<Self> {
        let ram = File::options().read(true).write(true).create(true).truncate(true).open(path)?;
        let size = kib as usize * 1024;
        ram.set_len(RAM << 20)?;
        ram.write_all_at(&vec![0xff; size], START << 20)?;
        Ok(Self { ram, size })
    }

    /// What the kernel's command line says of a flash of that size. With `ram_mib`, it gets only so
    /// much of the RAM.
    pub fn parameters(kib: u32, ram_mib: Option<u32>) -> String {
        let (rest, start, size) = (RAM - END, START << 20, kib * 1024);
        let ram = match ram_mib {
            Some(mib) => format!("mem={}M@0 mem={TOP}M@{}M", u64::from(mib) - TOP, RAM - TOP),
            None => format!("mem={START}M@0 mem={rest}M@{END}M"),
        };
        format!("nokaslr {ram} phram=rootfs_data,{start},{size},{ERASE_BLOCK}")
    }

    pub fn read(&self, content: &mut Vec<u8>) -> Result<()> {
        content.resize(self.size, 0);
        Ok(self.ram.read_exact_at(content, START << 20)?)
    }
}
