//! What the routers of a village publish, and when. The types, their shapes and their sizes are those
//! of a router of MonteNet, with Pirania's vouchers beside them, and the times are those of
//! LibreMesh's crontabs. One lease in six is taken to change each half hour, and one voucher each hour.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::data::{Batch, Millis, Type};

/// How often the publishers run.
pub const PERIOD: Millis = 30 * 60 * 1000;
pub const VOUCHERS: &str = "pirania-vouchers";
const VOUCHER_COUNT: u64 = 200;
/// The TTL of registered types, and that of Lua's.
pub const REGISTERED_TTL: u32 = 2400;
const LUA_TTL: u32 = 3600;
/// What one publisher takes on a router.
const PUBLISHER: Millis = 400;

/// The types of the C++ program, in the order of their publishers.
pub const REGISTERED: [&str; 11] = [
    "babel_links_info",
    "bat-hosts",
    "bat_links_info",
    "mesh_config",
    "mesh_wide_upgrade",
    "node_info",
    "babel_links_info_ref",
    "bat_links_info_ref",
    "node_info_ref",
    "wifi_links_info_ref",
    "wifi_links_info",
];
/// Those of the Lua program, which a crontab syncs every five minutes.
pub const LUA: [&str; 5] =
    ["babeld-hosts", "dnsmasq-leases", "dnsmasq-hosts", "network_nodes", "nodes_and_links"];

pub fn type_of(name: &str) -> Type {
    Type { expiring: name != "network_nodes", name: name.into() }
}

/// The config that registers [`REGISTERED`].
pub fn registrations() -> String {
    let section = |name| {
        format!(
            "config dataType\noption name '{name}'\noption scope 'community'\n\
             option ttl '{REGISTERED_TTL}'\noption update_interval '30'\n"
        )
    };
    REGISTERED.map(section).concat()
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verb {
    Insert,
    Sync,
}

/// One command of one router's crontab.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Job {
    pub at: Millis,
    pub node: usize,
    pub verb: Verb,
    pub name: &'static str,
    /// Counts the publishers' runs, or the vouchers that have changed.
    pub round: u64,
}

/// What a router publishes when it boots.
pub fn boot(node: usize, at: Millis) -> impl Iterator<Item = Job> {
    let round = move |name| if name == VOUCHERS { at / PERIOD / 2 } else { at / PERIOD } as u64;
    let names = LUA.into_iter().chain(REGISTERED).chain([VOUCHERS]);
    names.map(move |name| Job { at, node, verb: Verb::Insert, name, round: round(name) })
}

/// The jobs of all routers in one period, in order. Each crontab line begins with a random sleep.
pub fn period(nodes: usize, number: i64) -> Vec<Job> {
    let (mut random, start) = (StdRng::seed_from_u64(number as u64), number * PERIOD);
    let (mut jobs, round, list) = (Vec::new(), number as u64 + 1, number as u64 / 2);
    for node in 0..nodes {
        let mut add = |at, verb, name, round| jobs.push(Job { at, node, verb, name, round });
        for (names, sleep) in [(&REGISTERED[..], 120), (&LUA[..], 1000)] {
            let began = start + random.random_range(0..sleep * 1000);
            for (place, name) in names.iter().enumerate() {
                add(began + place as Millis * PUBLISHER, Verb::Insert, name, round);
            }
        }
        for tick in (start..start + PERIOD).step_by(300_000) {
            for name in LUA {
                add(tick + random.random_range(0..120_000), Verb::Sync, name, round);
            }
        }
        for tick in (start..start + PERIOD).step_by(120_000) {
            let at = tick + random.random_range(0..30_000);
            add(at, Verb::Insert, VOUCHERS, list);
            add(at + PUBLISHER, Verb::Sync, VOUCHERS, list);
        }
    }
    jobs.sort();
    jobs
}

/// Makes up addresses and figures, the same ones for the same seed.
struct Dice(StdRng);

impl Dice {
    fn new(seed: [u64; 3]) -> Self {
        Self(StdRng::seed_from_u64(seed.iter().fold(0, |all, part| all * 1_000_003 + part)))
    }

    fn hex(&mut self, bytes: usize, joint: &str) -> String {
        let byte = |_| format!("{:02x}", self.0.random::<u8>());
        (0..bytes).map(byte).collect::<Vec<_>>().join(joint)
    }

    fn mac(&mut self) -> String {
        format!("02:{}", self.hex(5, ":"))
    }

    fn between(&mut self, low: i64, high: i64) -> i64 {
        self.0.random_range(low..high)
    }

    fn place(&mut self) -> Value {
        let mut angle = |whole| format!("-{whole}.{}", self.between(10_000, 99_999));
        json!({"long": angle(64), "lat": angle(31)})
    }
}

/// A router's wifi links, with the signal levels and rates of one round.
pub fn wifi_links(node: usize, links: usize, round: u64) -> Value {
    let (mut own, mut now) = (Dice::new([1, node as u64, 0]), Dice::new([2, node as u64, round]));
    let link = |number: usize| {
        let (channel, signal) = (own.between(36, 140), now.between(-80, -50));
        let link = json!({
            "freq": 5000 + 5 * channel, "channel": channel, "iface": format!("wlan{number}-mesh"),
            "src_mac": own.mac(), "dst_mac": own.mac(), "dst_loc": own.place(), "signal": signal,
            "chains": [signal - now.between(1, 6), signal - now.between(1, 6)],
            "tx_rate": 15_000 * now.between(4, 19), "rx_rate": 15_000 * now.between(4, 19),
        });
        (own.hex(12, ""), link)
    };
    let links: serde_json::Map<_, _> = (0..links).map(link).collect();
    json!({"src_loc": own.place(), "links": links})
}

fn bat_links(node: usize, links: usize, round: u64) -> Value {
    let (mut own, mut now) = (Dice::new([3, node as u64, 0]), Dice::new([4, node as u64, round]));
    let link = |number: usize| {
        let link = json!({
            "src_mac": own.mac(), "dst_mac": own.mac(), "dst_loc": own.place(),
            "iface": format!("wlan{number}-mesh_146"),
            "tq": now.between(200, 256), "last_seen_msecs": 10 * now.between(0, 200),
        });
        (own.hex(12, ""), link)
    };
    let links: serde_json::Map<_, _> = (0..links).map(link).collect();
    json!({"src_loc": own.place(), "links": links})
}

/// The list that every router has. Each round replaces one voucher.
pub fn vouchers(round: u64) -> Vec<(String, Value)> {
    let voucher = |number: u64| {
        let mut dice = Dice::new([5, number, 0]);
        let voucher = json!({
            "id": dice.hex(3, ""), "name": format!("guest {number}"), "code": dice.hex(4, ""),
            "mac": dice.mac(), "duration_m": 43_200, "mod_counter": 2, "unrestricted": false,
            "creation_date": dice.between(1_760_000_000, 1_770_000_000),
            "activation_date": dice.between(1_770_000_000, 1_771_000_000), "author_node": "node-0",
        });
        (dice.hex(4, ""), voucher)
    };
    (round..round + VOUCHER_COUNT).map(voucher).collect()
}

fn entries(name: &str, node: usize, round: u64) -> Vec<(String, Value)> {
    let (host, mut dice) = (format!("node-{node}"), Dice::new([6, node as u64, 0]));
    let macs: Vec<String> = (0..12).map(|_| dice.mac()).collect();
    let (place, board) = (dice.place(), "librerouter,librerouter-v1");
    let ipv4 = format!("10.130.{}.{}", node / 250, node % 250 + 1);
    let ipv6 = format!("fd82:97e1:9645::{}:{}", dice.hex(1, ""), dice.hex(2, ""));
    // One client in turn gives way to another.
    let client = |seat: u64| {
        let number =
            node as u64 * 1000 + seat * 100 + (round + 5 - seat.min(5)) / 6 * u64::from(seat < 6);
        let address = format!("10.{}.{}.{}", number >> 16, number >> 8 & 255, number & 255);
        (address, format!("client-{number}"), Dice::new([7, number, 0]).mac())
    };
    let info = |round: u64| {
        json!({
            "hostname": host, "ipv4": ipv4, "ipv6": ipv6, "board": board, "device": "Router",
            "macs": macs, "coordinates": place, "firmware_version": "2025.10",
            "uptime": (26_115_362 + round * 180_037 + node as u64 * 7919) as f64 / 100.0,
        })
    };
    let value = match name {
        VOUCHERS => return vouchers(round),
        "bat-hosts" => {
            let name = |(port, mac): (usize, &String)| {
                (mac.clone(), json!(format!("{host}_wlan{port}_mesh")))
            };
            return macs[..10].iter().enumerate().map(name).collect();
        }
        "babeld-hosts" => return vec![(format!("02:{}", dice.hex(7, ":")), json!(host))],
        "dnsmasq-leases" => {
            let lease = |(ip, name, mac)| (ip, json!({"mac": mac, "hostname": name}));
            return (0..6).map(client).map(lease).collect();
        }
        "dnsmasq-hosts" => {
            let line = |(ip, name, _)| (format!("{ip} {name}"), json!(true));
            return (0..9).map(client).map(line).collect();
        }
        "babel_links_info" => {
            let link = |number: usize| {
                let source = format!(
                    "fe80::{}:{}ff:fe{}:{}",
                    dice.hex(1, ""),
                    dice.hex(1, ""),
                    dice.hex(1, ""),
                    dice.hex(2, "")
                );
                let link = json!({"dst_ip": number, "iface": format!("wlan{number}-mesh_17"), "src_ip": source});
                (format!("{number}fe80{}", dice.hex(8, "")), link)
            };
            json!({"src_loc": place, "links": (1..3).map(link).collect::<serde_json::Map<_, _>>()})
        }
        "babel_links_info_ref" => json!([]),
        "bat_links_info" => bat_links(node, 2, round),
        "bat_links_info_ref" => bat_links(node, 1, 0),
        "wifi_links_info" => wifi_links(node, 2, round),
        "wifi_links_info_ref" => wifi_links(node, 1, 0),
        "node_info" => info(round),
        "node_info_ref" => info(0),
        "mesh_config" => json!({
            "transaction_state": "DEFAULT", "current_config_hash": dice.hex(32, ""),
            "node_ip": ipv4, "board_name": board, "main_node": "NO", "retry_count": 0,
            "timestamp": 0, "safe_restart_remining": -1, "safe_restart_start_time_out": 60,
            "safe_restart_start_mark": 0, "safe_restart_confirm_timeout": 600,
        }),
        "mesh_wide_upgrade" => json!({
            "upgrade_state": "DEFAULT", "eupgradestate": "not-initiated", "error": "0",
            "current_fw": "LibreRouterOs 2025.10 DArtagnan", "node_ip": ipv4, "board_name": board,
            "main_node": "NO", "retry_count": 0, "timestamp": 0, "confirm_remining": -1,
            "safeupgrade_start_remining": -1, "safeupgrade_start_mark": 0, "su_start_time_out": 0,
        }),
        "network_nodes" => json!({
            "hostname": host, "ipv4": ipv4, "ipv6": ipv6, "board": board, "member": true,
            "fw_version": "2025.10",
        }),
        _ => json!({
            "hostname": host, "coordinates": place, "macs": macs[..5],
            "links": [dice.mac(), dice.mac()],
        }),
    };
    vec![(host, value)]
}

pub fn batch(name: &str, entries: Vec<(String, Value)>) -> Batch {
    let (of, text) = (type_of(name), |(key, value): (_, Value)| (key, Some(value.to_string())));
    let ttl = if REGISTERED.contains(&name) { REGISTERED_TTL } else { LUA_TTL };
    Batch { values: entries.into_iter().map(text).collect(), ttl: of.expiring.then_some(ttl), of }
}

/// Makes the jobs' inputs, and counts what is new in them.
#[derive(Default)]
pub struct Publishers {
    /// The latest value of each key.
    known: BTreeMap<(&'static str, String), String>,
    vouchers: Option<(u64, Batch)>,
    /// The least that a node has to be sent: new keys with their values, and of changed values the
    /// numbers and strings that differ.
    pub news: u64,
}

impl Publishers {
    /// What the job inserts, and of that the entries that are new or changed.
    pub fn run(&mut self, job: &Job) -> (Batch, Vec<(String, String)>) {
        if let Some((_, list)) =
            self.vouchers.as_ref().filter(|v| (VOUCHERS, v.0) == (job.name, job.round))
        {
            return (list.clone(), Vec::new());
        }
        let batch = batch(job.name, entries(job.name, job.node, job.round));
        if job.name == VOUCHERS {
            self.vouchers = Some((job.round, batch.clone()));
        }
        let mut changed = Vec::new();
        for (key, value) in &batch.values {
            let value = value.clone().unwrap_or_default();
            let news = match self.known.insert((job.name, key.clone()), value.clone()) {
                None => key.len() + value.len(),
                Some(old) => {
                    let joints = [',', ':', '[', ']', '}'];
                    let pairs = old.split(joints).zip(value.split(joints));
                    pairs.filter(|(old, new)| old != new).map(|(_, new)| new.len()).sum()
                }
            };
            self.news += news as u64;
            changed.extend((news > 0).then(|| (key.clone(), value)));
        }
        (batch, changed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_router_publishes_as_much_as_the_one_in_the_field() {
        let jobs = boot(123, 0).filter(|job| job.name != VOUCHERS);
        let all: Vec<_> = jobs.flat_map(|job| Publishers::default().run(&job).1).collect();
        let bytes: usize = all.iter().map(|(key, value)| key.len() + value.len()).sum();
        // calden has 38 entries with 4,991 bytes.
        assert_eq!(all.len(), 38);
        assert!((4991..5250).contains(&bytes), "{bytes} bytes");
    }
}
