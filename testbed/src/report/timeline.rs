//! Which node held which value when, as a band for each node.

use maud::{Markup, html};

use crate::data::{Ack, Millis};
use crate::history::{Tone, Track};
use crate::run::Record;
use crate::scenario::Scenario;
use crate::text::{duration, excerpt};

const LABELS: f64 = 130.0;
const WIDTH: f64 = 860.0;
/// The classes `v0` to `v7` of the style sheet.
const COLOURS: usize = 8;

fn x(at: Millis, record: &Record) -> f64 {
    ((LABELS + WIDTH * at as f64 / record.end.max(1) as f64) * 10.0).round() / 10.0
}

/// The time axis below `height`, and a line up from it for each fault and repair.
fn frame(record: &Record, height: f64) -> Markup {
    html! {
        @for tick in 0..=4 {
            @let at = record.end * tick / 4;
            text.tick x=(x(at, record)) y=(height + 14.0) { (duration(at)) }
        }
        @for event in &record.history.events {
            @let class = match event.tone {
                Tone::Fault | Tone::Broken => Some("fault"),
                Tone::Repair => Some("repair"),
                _ => None,
            };
            @if let Some(class) = class {
                line class=(class) x1=(x(event.at, record)) x2=(x(event.at, record)) y1="0" y2=(height) {
                    title { (duration(event.at)) ": " (event.text) }
                }
            }
        }
    }
}

pub fn faults(record: &Record) -> Markup {
    html! {
        svg.bands viewBox="0 0 1030 50" role="img" aria-label="Faults and repairs over time" {
            text.name x=(LABELS - 8.0) y="20" { "faults, repairs" }
            rect.nothing x=(LABELS) y="0" width=(WIDTH) height="30" {}
            (frame(record, 30.0))
        }
    }
}

pub fn key(scenario: &Scenario, record: &Record, track: &Track) -> Markup {
    let mut values: Vec<&str> = Vec::new();
    let mut sightings: Vec<_> = track.sightings.values().flatten().collect();
    sightings.sort_by_key(|seen| seen.serial);
    for value in sightings.iter().filter_map(|seen| seen.value.as_deref()) {
        if !values.contains(&value) {
            values.push(value);
        }
    }
    let class = |value: Option<&str>| match values.iter().position(|known| Some(*known) == value) {
        Some(position) => format!("v{}", position % COLOURS),
        None => "nothing".into(),
    };
    let row = if scenario.nodes.len() > 20 { 9.0 } else { 18.0 };
    let height = row * scenario.nodes.len() as f64;
    html! {
        ul.legend {
            @for value in values.iter().take(2 * COLOURS) {
                li { span class=(class(Some(value))) {} code { (excerpt(value)) } }
            }
            @if values.len() > 2 * COLOURS { li { "and " (values.len() - 2 * COLOURS) " more" } }
            li { span.nothing {} "nothing" }
        }
        svg.bands.dense[row < 10.0] viewBox={ "0 0 1030 " (height + 20.0) } role="img" aria-label="Values over time" {
            @for (index, node) in scenario.nodes.iter().enumerate() {
                @let y = row * index as f64;
                @let seen = track.on(index);
                text.name x=(LABELS - 8.0) y=(y + row * 0.75) { (node.name) }
                @for (place, sighting) in seen.iter().enumerate() {
                    @let next = seen.get(place + 1).filter(|next| next.life == sighting.life);
                    @let lasts = sighting.life == record.history.lives[index];
                    @let end = if lasts { record.end } else { sighting.last };
                    @let (from, to) = (sighting.first, next.map_or(end, |next| next.first));
                    @let width = (x(to, record) - x(from, record)).max(1.5);
                    rect class=(class(sighting.value.as_deref())) x=(x(from, record)) y=(y) width=(format!("{width:.1}")) height=(row - 1.0) {
                        title {
                            (node.name) ", from " (duration(from)) ": "
                            (sighting.value.as_deref().map_or("nothing".into(), excerpt))
                            @if sighting.value.is_some() { " by " (sighting.author()) }
                        }
                    }
                }
            }
            (frame(record, height))
            @for write in track.operations.iter().filter(|write| write.ack == Ack::Done) {
                circle cx=(x(write.started, record)) cy=(row * (write.node as f64 + 0.5)) r=(row / 4.0) {
                    title { "written at " (duration(write.started)) }
                }
            }
        }
    }
}
