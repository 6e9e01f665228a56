//! One page about a run, which needs no other file and runs no script. maud escapes all text.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::coverage::Outcome;
use super::story::Scene;
use super::{Findings, map, timeline};
use crate::data::Millis;
use crate::history::{Event, Tone, Track};
use crate::run::Record;
use crate::scenario::Scenario;
use crate::text::{counted, duration, excerpt, moment, printable};

/// The most bands that a page draws, over all its keys, and the most keys.
const MAX_BANDS: usize = 4000;
const MAX_KEYS: usize = 60;
/// Of a run with more events, the page unfolds only the decisive ones.
const MAX_EVENTS: usize = 25;

/// How long after a key's last write its last change of value was seen.
fn settling(track: &Track) -> Option<Millis> {
    let changed = track.sightings.values().filter_map(|seen| {
        let last = seen.last()?;
        seen.iter().rev().take_while(|earlier| earlier.value == last.value).last()
    });
    Some((changed.map(|seen| seen.first).max()? - track.operations.last()?.started).max(0))
}

fn checks(Findings { scene, outcomes, .. }: &Findings<'_>) -> Markup {
    let mut outcomes = Vec::from_iter(outcomes);
    outcomes.sort_by_key(|(_, it)| {
        (!matches!(it, Outcome::Broken(_)), matches!(it, Outcome::Unchecked(_)))
    });
    html! {
        ul.checks {
            @if let Some(failure) = &scene.record.failure { li.broken { "Broken: " (failure) } }
            @for (check, outcome) in outcomes {
                @let promise = check.promise();
                @match outcome {
                    Outcome::Held => li.held { "Held: " (promise) },
                    Outcome::Partly(gaps) => li.partly { "Partly checked: " (promise) ", " (gaps) },
                    Outcome::Unchecked(why) => li.unchecked { "Not checked: " (promise) ", since " (why) },
                    Outcome::Broken(faults) => li.broken {
                        "Broken " (counted(faults.len(), "time")) ": " (promise)
                        ul { @for text in faults.iter().take(20) { li { (text) } } }
                    },
                }
            }
        }
    }
}

fn table<'a>(events: impl IntoIterator<Item = &'a Event>) -> Markup {
    html! {
        table {
            tr { th.number { "Time" } th { "What happened" } th.number { "Held after" } }
            @for event in events {
                @let (class, took) = match event.tone {
                    Tone::Narration => ("narration", None),
                    Tone::Action => ("action", None),
                    Tone::Fault => ("fault", None),
                    Tone::Repair => ("repair", None),
                    Tone::Held(took) => ("held", Some(duration(took))),
                    Tone::Partly(took) => ("partly", Some(duration(took))),
                    Tone::Broken => ("broken", None),
                };
                tr class=(class) {
                    td.number { (moment(event.at)) }
                    td { (event.text) }
                    td.number { (took.unwrap_or_default()) }
                }
            }
        }
    }
}

fn events(record: &Record) -> Markup {
    let all = &record.history.events;
    if all.len() <= MAX_EVENTS {
        return table(all);
    }
    let decisive = Vec::from_iter(all.iter().filter(|event| event.tone != Tone::Action));
    let last = &decisive[decisive.len().saturating_sub(MAX_EVENTS)..];
    html! {
        p { "The last " (last.len()) " faults, repairs and expectations:" }
        (table(last.iter().copied()))
        details { summary { "All " (all.len()) " events" } (table(all)) }
    }
}

fn keys(Findings { scene: Scene { scenario, record, .. }, suspects, .. }: &Findings<'_>) -> Markup {
    let places: BTreeMap<_, _> = suspects.iter().map(|it| (&it.of, &it.key)).zip(0..).collect();
    let types = record.history.types.iter();
    let mut keys: Vec<_> =
        types.flat_map(|(of, all)| all.iter().map(move |(k, track)| (of, k, track))).collect();
    keys.sort_by_cached_key(|(of, key, track)| {
        (
            places.get(&(*of, *key)).copied().unwrap_or(usize::MAX),
            Reverse(track.operations.iter().filter(|write| !write.is_foreign).count()),
        )
    });
    let shown = (MAX_BANDS / scenario.nodes.len()).clamp(1, MAX_KEYS).min(keys.len());
    let unfolded = if suspects.is_empty() { 3 } else { suspects.len().min(2) };
    let key = |place: usize| {
        let (of, key, track) = keys[place];
        html! {
            details open[place < unfolded] {
                summary {
                    code { (of) } " " code { (excerpt(key)) } ": " (counted(track.operations.len(), "write"))
                    @if let Some(took) = settling(track) {
                        ", last changed " (duration(took)) " after the last"
                    }
                }
                (timeline::key(scenario, record, track))
            }
        }
    };
    html! {
        p {
            "The keys at fault come first, and then the most written. A dot is a write. Where there is "
            "no band, the node was off or the key not yet written. Time is not to scale: each "
            "change has room, and long waits are shortened."
        }
        @for place in 0..shown.min(unfolded) { (key(place)) }
        @if shown > unfolded {
            details {
                summary { (shown - unfolded) " more of the " (keys.len()) " keys" }
                @for place in unfolded..shown { (key(place)) }
            }
        }
    }
}

/// What the nodes' `status` lists as problems at the end.
fn problems(Scene { scenario, health, .. }: Scene<'_>) -> Markup {
    let ailing =
        Vec::from_iter(scenario.nodes.iter().zip(health).filter(|it| !it.1.problems.is_empty()));
    html! {
        @if !ailing.is_empty() {
            details open[ailing.len() <= 5] {
                summary { "At the end, " code { "status" } " lists problems on " (counted(ailing.len(), "node")) }
                ul { @for (node, health) in ailing { @for text in &health.problems { li { b { (node.name) } ": " (text) } } } }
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

pub(super) fn render(findings: &Findings<'_>, command: &str) -> String {
    let Scene { scenario, record, .. } = findings.scene;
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
                (checks(findings))
                @for story in &findings.stories {
                    h2 { (story.title) }
                    pre.story { @for line in &story.lines { (printable(line)) "\n" } }
                }
                h2 { "The mesh at the end" }
                (map::render(&scenario.topology, record))
                (problems(findings.scene))
                h2 { "Who held what when" }
                (keys(findings))
                h2 { "Faults and time to agreement" }
                (timeline::faults(record))
                (events(record))
                h2 { "Bytes per link" }
                (traffic(scenario, record))
            }
        }
    };
    page.into_string()
}
