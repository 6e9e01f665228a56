//! A power cut at every step of migrating the stores that releases of format 1 wrote.

use std::path::PathBuf;

use super::*;
use crate::trust::Identity;

const FOLDER: &str = "/etc/shared-state/persistent-data";
/// Each is some folders of `tests/node`, laid over each other.
const SAMPLES: [&[&str]; 4] = [
    &["format-1-9253a3d/alice"],
    &["format-1-9253a3d/alice", "format-1-9253a3d/cut"],
    &["format-1-9253a3d/bob"],
    &["format-1"],
];

fn path(folder: &str, file: &str) -> PathBuf {
    format!("{}/tests/node/{folder}/{file}", env!("CARGO_MANIFEST_DIR")).into()
}

struct Sample {
    disk: Memory,
    admin: String,
    identity: Vec<u8>,
}

impl Sample {
    fn new(folders: &[&str]) -> Self {
        let disk = Memory::default();
        for file in folders.iter().flat_map(|it| path(it, FOLDER).read_dir().unwrap()).flatten() {
            let name = format!("{FOLDER}/{}", file.file_name().display());
            put(&disk, &name, std::fs::read(file.path()).unwrap());
        }
        let admin = std::fs::read(path("format-1-9253a3d", "admin.key")).unwrap();
        let identity = std::fs::read(path(folders[0], "etc/shared-state/identity"));
        Self {
            disk,
            admin: Identity::parse(&admin).unwrap().public,
            identity: identity.unwrap_or_default(),
        }
    }

    /// Its files, with so many bytes free beside them.
    fn disk(&self, free: Option<u64>) -> Memory {
        let disk = self.disk.copy();
        disk.power_cut(None);
        disk.set_capacity(free.map(|free| disk.used() + free));
        disk
    }

    fn open(&self, disk: &Memory) -> Node {
        open_under(disk, &self.admin, &self.identity)
    }
}

/// Every write that is held, displaced ones included, but for those of the key `new`.
fn writes(node: &Node) -> Vec<String> {
    let mut lines = Vec::new();
    for table in node.state.tables.all() {
        for (key, slot) in table.writes().iter().filter(|(key, _)| &***key != "new") {
            lines.push(format!("{} {key} {slot:?}", table.id().name()));
        }
    }
    lines
}

#[track_caller]
fn assert_holds(node: &mut Node, expected: &[String], when: &str) {
    let found = writes(node);
    let lost: Vec<_> = expected.iter().filter(|line| !found.contains(line)).collect();
    let revived: Vec<_> = found.iter().filter(|line| !expected.contains(line)).collect();
    assert_eq!((lost, revived), (vec![], vec![]), "{when}");
    let damage = node.complaints().into_iter().find(|text| text.contains("damaged"));
    assert_eq!(damage, None, "{when}");
}

/// Cuts the power at each operation of `act`, and has the next start finish the migration.
fn cut_at_every_step(free: Option<u64>, act: impl Fn(&mut Node)) -> u64 {
    let mut cuts = 0;
    for folders in SAMPLES {
        let sample = Sample::new(folders);
        let expected = writes(&sample.open(&sample.disk(None)));
        'steps: for step in 0.. {
            for luck in [0, 1 + step] {
                let (disk, when) = (
                    sample.disk(free),
                    format!("{folders:?}, {free:?} free, step {step}, luck {luck}"),
                );
                let mut node = sample.open(&disk);
                disk.set_fault(Some((step, Fault::Crash)));
                act(&mut node);
                let was_cut = disk.faulted();
                disk.power_cut((luck > 0).then_some(&mut StdRng::seed_from_u64(luck)));
                let mut node = sample.open(&disk);
                assert_holds(&mut node, &expected, &when);
                disk.set_capacity(None);
                node.close(Tidy::All, 0).unwrap();
                disk.power_cut(None);
                assert_holds(&mut sample.open(&disk), &expected, &format!("{when}, once finished"));
                let files = disk.clone().list(Path::new(FOLDER)).unwrap();
                let is_retired = |name: &&String| {
                    name.starts_with("_ss-gone") || name.starts_with("_ss-displaced")
                };
                assert_eq!(files.iter().find(is_retired), None, "{when}");
                if !was_cut {
                    break 'steps;
                }
                cuts += 1;
            }
        }
    }
    cuts
}

#[test]
fn each_sample_shows_what_the_release_that_wrote_it_printed() {
    for folders in &SAMPLES[..3] {
        let sample = Sample::new(folders);
        let node = sample.open(&sample.disk);
        for name in [
            "board", "chores", "doors", "guests", "hosts", "leases", "notes", "tickets", "vouchers",
        ] {
            let printed =
                std::fs::read_to_string(path(folders[0], &format!("printed/{name}.json")));
            let table = node.state.tables.get(&TypeId::new(Kind::Multiwriter, name).unwrap());
            assert_eq!(Shape::Lua.render(table, at(0)), printed.unwrap().trim_end());
        }
    }
}

#[test]
fn a_power_cut_at_any_step_of_a_migration_loses_nothing_and_revives_nothing() {
    let cuts = cut_at_every_step(None, |node| {
        node.tidy(0);
        node.tidy(BATCH);
    });
    assert!(cuts > 600, "{cuts}");
}

#[test]
fn a_power_cut_in_a_migration_on_a_nearly_full_flash_loses_nothing_and_revives_nothing() {
    for free in [0, 1500, 5000] {
        let cuts = cut_at_every_step(Some(free), |node| {
            node.tidy(BATCH);
            // Writes make room by squeezing, and may still find none.
            for name in ["leases", "vouchers", "notes", "nodes"] {
                let id = TypeId::new(Kind::Multiwriter, name).unwrap();
                let _ = node.change(&id, &format!(r#"{{"new":"{}"}}"#, "x".repeat(700)), BATCH);
                let _ = node.change(&id, r#"["new"]"#, BATCH);
            }
            let _ = node.close(Tidy::Forced, BATCH);
        });
        assert!(cuts > 100, "{cuts}");
    }
}
