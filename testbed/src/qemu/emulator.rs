//! QEMU's command line, and the taps that join a guest to its node's links.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::console::Console;
use super::flash::{self, Flash};
use super::image::Image;
use super::{Arch, Firmware};
use crate::netns::machine::Site;
use crate::netns::namespace::{sysctl, tool};
use crate::netns::wiring::{self, Port};
use crate::scenario::Overlay;

/// Malta has interrupts for four PCI slots from this one on. Each takes eight devices.
const FIRST_SLOT: usize = 18;
/// What is left of those beside two disks, the agent's port and the source of randomness.
pub const MAX_LINKS: usize = 28;
/// How a guest's MAC addresses begin. The node's number and the link's follow, in two bytes each.
pub const MAC_PREFIX: &str = "02:01:";

/// For an emulated CPU. With random addresses, QEMU would translate each program anew at each start.
/// The timer's check fails on a busy host.
const X86_SPEED: &str = "norandmaps mitigations=off init_on_alloc=0 no_timer_check";

/// Whether KVM can run a guest. On a processor without these flags, some hosts offer a KVM that only
/// specially built kernels boot on.
fn has_kvm() -> bool {
    let processor = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    processor.split_whitespace().any(|flag| flag == "vmx" || flag == "svm")
        && fs::File::options().read(true).write(true).open("/dev/kvm").is_ok()
}

/// Makes `tapN` for the Nth port, on a bridge with it. The node's own kernel stays silent.
pub fn make_taps(site: &Site) -> Result<()> {
    let join = |(number, port): (usize, &Port)| {
        format!(
            "link add wire{number} up type bridge mcast_snooping 0\n\
             tuntap add tap{number} mode tap\n\
             link set tap{number} master wire{number} up\n\
             link set {} master wire{number}\n",
            port.interface
        )
    };
    let script: String = site.ports.iter().enumerate().map(join).collect();
    site.namespace.enter(|| {
        sysctl("ipv6/conf/all/disable_ipv6", "1")?;
        tool("ip", &["-batch", "-"], &script).context("cannot make a tap: that takes /dev/net/tun")
    })
}

/// Joins a guest to its links, or parts it from them without its noticing.
pub fn connect(site: &Site, connected: bool) -> Result<()> {
    let wires: Vec<String> = (0..site.ports.len()).map(|number| format!("wire{number}")).collect();
    site.namespace.enter(|| wiring::set_up(&wires, connected))
}

/// A path as the value of one of QEMU's options, which commas separate.
fn value(path: &Path) -> String {
    path.display().to_string().replace(',', ",,")
}

struct Line {
    command: Command,
    arch: Arch,
    devices: usize,
}

impl Line {
    fn option(&mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) -> &mut Self {
        self.command.arg(name).arg(value);
        self
    }

    /// Adds a PCI device. The guest numbers its disks and interfaces in this order.
    fn pci(&mut self, device: &str) -> &mut Self {
        let (slot, function) = (FIRST_SLOT + self.devices / 8, self.devices % 8);
        self.devices += 1;
        self.option("-device", format!("{device},addr={slot:x}.{function},multifunction=on"))
    }

    fn virtio_disk(&mut self, file: &Path, options: &str) {
        let id = format!("disk{}", self.devices);
        self.option("-drive", format!("if=none,id={id},format=raw,{options},file={}", value(file)));
        self.pci(&format!("virtio-blk-pci,drive={id}"));
    }

    fn kernel(&mut self, kernel: &Path, initramfs: Option<&Path>, parameters: &str) {
        let console = if self.arch == Arch::Armhf { "ttyAMA0" } else { "ttyS0" };
        self.option("-kernel", kernel);
        let speed = if self.arch == Arch::X86_64 { X86_SPEED } else { "" };
        self.option("-append", format!("console={console} panic=-1 {speed} {parameters}"));
        initramfs.map(|initramfs| self.option("-initrd", initramfs));
    }

    /// Makes Malta's two PCI interrupts level-triggered, through QEMU's monitor. The board's
    /// firmware would, but QEMU boots the kernel without it. On edges, two devices that interrupt
    /// at once leave their shared line stuck, and the guest deaf for good.
    fn share_interrupts(&mut self, scripts: &Path) -> Result<()> {
        fs::write(scripts.with_extension("in"), "o /b 0x4d1 0x0c\n")?;
        fs::write(scripts.with_extension("out"), "")?;
        self.option("-chardev", format!("pipe,id=monitor,path={}", value(scripts)));
        self.option("-mon", "monitor");
        Ok(())
    }

    fn own_kernel(&mut self, root: &Path, storage: &Path, firmware: &Firmware) {
        let (folder, (ram, _)) = (&firmware.folder, flash::layout(self.arch, firmware.ram_mib));
        self.option("-m", ram.to_string());
        self.virtio_disk(root, "readonly=on");
        let overlay = format!("{:?}", firmware.overlay).to_lowercase();
        let mut parameters = format!("quiet cryptomgr.notests overlay={overlay} ");
        if firmware.overlay == Overlay::Jffs2 {
            let ram = format!("id=ram,size={ram}M,share=on,mem-path={}", value(storage));
            self.option("-object", format!("memory-backend-file,{ram}"));
            self.option("-machine", "memory-backend=ram");
        } else {
            self.virtio_disk(storage, "cache=writeback");
        }
        if firmware.has_root {
            parameters += "first=/testbed/start-procd ";
        }
        if self.arch != Arch::Armhf {
            parameters += &Flash::parameters(self.arch, firmware.flash_kib, firmware.ram_mib);
        }
        self.kernel(&folder.join("kernel"), Some(&folder.join("initramfs")), &parameters);
        self.pci("virtio-serial-pci,max_ports=2").option("-device", "virtserialport,chardev=agent");
    }

    /// Each of OpenWrt's targets offers a shell on the port that the agent gets.
    fn image(&mut self, image: &Image, folder: &Path, storage: &Path) {
        self.option("-m", "256");
        let (kit, has_disk) = (folder.join("kit.tar"), image.disk.is_some());
        let root = if self.arch == Arch::Mipsel {
            // This target's kernel has no virtio. A disk has the kit as its second partition,
            // because Linux names two IDE disks in any order.
            let (disk, snapshot) = if has_disk { (storage, "off") } else { (&*kit, "on") };
            let file = value(disk);
            self.option("-drive", format!("if=ide,format=raw,snapshot={snapshot},file={file}"));
            self.option("-serial", "chardev:agent");
            "root=/dev/sda1 rootwait"
        } else {
            if has_disk {
                self.virtio_disk(storage, "cache=writeback");
            }
            self.virtio_disk(&kit, "readonly=on");
            self.pci("virtio-serial-pci").option("-device", "virtconsole,chardev=agent");
            "root=/dev/vda rootwait"
        };
        if let Some(kernel) = &image.kernel {
            self.kernel(kernel, image.initramfs.as_deref(), if has_disk { root } else { "" });
        }
    }
}

/// The command that boots a guest, whose agent is on the standard input and output. `storage` is
/// the file that holds what outlives a power cut, and `root` is the squashfs that lies under that.
pub fn command(
    firmware: &Firmware,
    site: &Site,
    console: &Console,
    root: &Path,
    storage: &Path,
) -> Result<Command> {
    let (arch, folder) = (firmware.arch, &firmware.folder);
    let mut line = Line { command: Command::new(folder.join("qemu")), arch, devices: 0 };
    let (board, cpu) = match arch {
        Arch::Mips | Arch::Mipsel => ("malta", "24Kc"),
        Arch::Armhf => ("virt,highmem=off", "cortex-a7"),
        Arch::X86_64 => ("pc", "qemu64"),
    };
    line.command.args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"]);
    line.option("-machine", board).option("-cpu", cpu);
    if arch == Arch::X86_64 && has_kvm() {
        // QEMU goes on to the next if it cannot use this one.
        line.option("-accel", "kvm");
    }
    line.option("-accel", "tcg,tb-size=128");
    let (socket, log) = (value(&console.socket), value(&console.log));
    let serial = format!("id=console,server=on,wait=off,path={socket},logappend=on,logfile={log}");
    line.option("-chardev", format!("socket,{serial}")).option("-serial", "chardev:console");
    line.option("-chardev", "stdio,id=agent,signal=off");
    if arch.is_malta() {
        line.share_interrupts(&storage.with_file_name("monitor"))?;
    }
    match &firmware.image {
        Some(image) => line.image(image, folder, storage),
        None => line.own_kernel(root, storage, firmware),
    }
    line.pci("virtio-rng-pci");
    let card =
        if firmware.image.is_some() && arch == Arch::Mipsel { "pcnet" } else { "virtio-net-pci" };
    for (number, port) in site.ports.iter().enumerate() {
        let bytes = [port.node, port.link].map(|index| (index as u16).to_be_bytes()).concat();
        let mac = bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":");
        let tap = format!("tap,id=net{number},ifname=tap{number},script=no,downscript=no");
        line.option("-netdev", tap);
        line.pci(&format!("{card},netdev=net{number},romfile=,mac={MAC_PREFIX}{mac}"));
    }
    Ok(line.command)
}
