//! One page about a run, which needs no other file and runs no script. maud escapes all text.

use std::cmp::Reverse;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{map, timeline};
use crate::data::Millis;
use crate::history::{Tone, Track};
use crate::run::Record;
use crate::scenario::Scenario;
use crate::text::{counted, duration, excerpt};

/// The most bands that a page draws, over all its keys, and the most keys.
const MAX_BANDS: usize = 4000;
const MAX_KEYS: usize = 60;

/// How long after a key's last write its last change of value was seen.
fn settling(track: &Track) -> Option<Millis> {
    let changed = track.sightings.values().filter_map(|seen| {
        let last = seen.last()?;
        seen.iter().rev().take_while(|earlier| earlier.value == last.value).last()
    });
    Some((changed.map(|seen| seen.first).max()? - track.operations.last()?.started).max(0))
}

fn checks(record: &Record) -> Markup {
    html! {
        ul.checks {
            @if let Some(failure) = &record.failure { li.broken { "Broken: " (failure) } }
            @for check in &record.checked {
                @let broken: Vec<_> = record.violations.iter().filter(|v| v.0 == *check).collect();
                @if broken.is_empty() {
                    li.held { "Held: " (check.promise()) }
                } @else {
                    li.broken {
                        "Broken " (broken.len()) " times: " (check.promise())
                        ul { @for (_, text) in broken.iter().take(20) { li { (text) } } }
                    }
                }
            }
        }
    }
}

fn events(record: &Record) -> Markup {
    html! {
        table {
            tr { th.number { "Time" } th { "What happened" } th.number { "Held after" } }
            @for event in &record.history.events {
                @let (class, took) = match event.tone {
                    Tone::Narration => ("narration", None),
                    Tone::Action => ("action", None),
                    Tone::Fault => ("fault", None),
                    Tone::Repair => ("repair", None),
                    Tone::Held(took) => ("held", Some(duration(took))),
                    Tone::Broken => ("broken", None),
                };
                tr class=(class) {
                    td.number { (duration(event.at)) }
                    td { (event.text) }
                    td.number { (took.unwrap_or_default()) }
                }
            }
        }
    }
}

fn keys(scenario: &Scenario, record: &Record) -> Markup {
    let types = record.history.types.iter();
    let mut keys: Vec<_> =
        types.flat_map(|(of, all)| all.iter().map(move |(k, track)| (of, k, track))).collect();
    keys.sort_by_cached_key(|(of, key, track)| {
        (
            !record.blames(of, key),
            Reverse(track.operations.iter().filter(|write| !write.is_foreign).count()),
        )
    });
    let shown = (MAX_BANDS / scenario.nodes.len()).clamp(1, MAX_KEYS).min(keys.len());
    html! {
        p {
            (shown) " of " (keys.len()) " keys: those of a broken check, then the most written. "
            "A dot is a write. Where there is no band, the node was off or the key not yet written."
        }
        @for (place, (of, key, track)) in keys.iter().take(shown).enumerate() {
            details open[place < 3] {
                summary {
                    code { (of) } " " code { (excerpt(key)) } ": " (counted(track.operations.len(), "write"))
                    @if let Some(took) = settling(track) {
                        ", settled " (duration(took)) " after the last"
                    }
                }
                (timeline::key(scenario, record, track))
            }
        }
    }
}

fn traffic(scenario: &Scenario, record: &Record) -> Markup {
    let mut links: Vec<(usize, u64)> = record.traffic.iter().copied().enumerate().collect();
    links.sort_by_key(|(_, bytes)| Reverse(*bytes));
    let most = links.first().map_or(1, |(_, bytes)| *bytes).max(1);
    html! {
        details open[links.len() <= 20] {
            summary {
                (record.traffic.iter().sum::<u64>()) " bytes on " (links.len())
                " links, both ways, with headers and any routing protocol"
            }
            table {
                tr { th { "Link" } th.number { "Bytes" } th {} }
                @for (link, bytes) in links {
                    tr {
                        td { (scenario.topology.link_name(link)) }
                        td.number { (bytes) }
                        td.wide { div.bar style={ "width:" (100 * bytes / most) "%" } {} }
                    }
                }
            }
        }
    }
}

pub fn render(scenario: &Scenario, record: &Record, command: &str) -> String {
    let passed = record.problem().is_none();
    let verdict = if passed { "passed" } else { "failed" };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (scenario.name()) ": " (verdict) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { (scenario.name()) " " span.held[passed].broken[!passed] { (verdict) } }
                p { (scenario.file.about.as_deref().unwrap_or_default()) }
                p {
                    (scenario.nodes.len()) " nodes for " (duration(record.end)) ". To repeat: "
                    code { (command) }
                }
                (checks(record))
                h2 { "Topology" }
                (map::render(&scenario.topology, &record.traffic))
                h2 { "Faults and time to agreement" }
                (timeline::faults(record))
                (events(record))
                h2 { "Who held what when" }
                (keys(scenario, record))
                h2 { "Bytes per link" }
                (traffic(scenario, record))
            }
        }
    };
    page.into_string()
}
