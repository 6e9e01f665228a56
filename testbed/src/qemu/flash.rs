//! NOR flash that outlives a power cut: a range of the guest's RAM, which is a file on the host.
//! The host can therefore watch the guest write, and pick the worst moment for a cut.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;

use super::Arch;

/// The MiB of RAM that the kernel leaves alone.
const RESERVED: u64 = 4;
/// The MiB at the end of the RAM, where QEMU puts the initramfs.
const TOP: u64 = 8;
const ERASE_BLOCK: usize = 64 * 1024;

pub struct Flash {
    ram: File,
    start: u64,
    size: usize,
}

/// A guest's RAM, and where its flash begins, in MiB. An x86 kernel unpacks itself into the first 80.
pub fn layout(arch: Arch, ram_mib: Option<u32>) -> (u64, u64) {
    let wanted = u64::from(ram_mib.unwrap_or(0)) + RESERVED;
    if arch == Arch::X86_64 { (256, 128) } else { (wanted.max(96), 64) }
}

impl Flash {
    /// Makes a file of RAM whose flash is erased.
    pub fn erased(path: &Path, arch: Arch, kib: u32, ram_mib: Option<u32>) -> Result<Self> {
        let ram = File::options().read(true).write(true).create(true).truncate(true).open(path)?;
        let ((all, start), size) = (layout(arch, ram_mib), kib as usize * 1024);
        ram.set_len(all << 20)?;
        ram.write_all_at(&vec![0xff; size], start << 20)?;
        Ok(Self { ram, start: start << 20, size })
    }

    /// What the kernel's command line says of a flash of that size. With `ram_mib`, it gets only so
    /// much of the RAM.
    pub fn parameters(arch: Arch, kib: u32, ram_mib: Option<u32>) -> String {
        let (all, start) = layout(arch, ram_mib);
        let given = ram_mib.map_or(all - RESERVED, u64::from);
        let low = start.min(given - TOP);
        let high = given - low;
        let ram = match arch {
            Arch::X86_64 => format!("memmap={RESERVED}M${start}M"),
            _ => format!("mem={low}M@0 mem={high}M@{}M", all - high),
        };
        format!("nokaslr {ram} phram=rootfs_data,{},{},{ERASE_BLOCK}", start << 20, kib * 1024)
    }

    pub fn read(&self, content: &mut Vec<u8>) -> Result<()> {
        content.resize(self.size, 0);
        Ok(self.ram.read_exact_at(content, self.start)?)
    }
}
