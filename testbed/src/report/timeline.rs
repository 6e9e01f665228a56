//! Which node held which value when, as a band for each node.

use maud::{Markup, html};

use super::axis::Axis;
use crate::data::{Ack, Millis};
use crate::history::{Event, Tone, Track};
use crate::run::Record;
use crate::scenario::Scenario;
use crate::text::{excerpt, moment};

const LABELS: f64 = 130.0;
const WIDTH: f64 = 860.0;
/// The room that a time's label takes, and the height of a line of text.
const TICK: f64 = 75.0;
const LINE: f64 = 15.0;
/// The last so many faults and repairs have their text above the bands.
const MAX_CAPTIONS: usize = 8;
/// The classes `v0` to `v7` of the style sheet.
const COLOURS: usize = 8;

fn x(at: Millis, axis: &Axis) -> f64 {
    ((LABELS + WIDTH * axis.place(at)) * 10.0).round() / 10.0
}

/// The faults and repairs, each with its class.
fn marks(record: &Record) -> Vec<(&Event, &'static str)> {
    let class = |event: &Event| match event.tone {
        Tone::Fault | Tone::Broken => Some("fault"),
        Tone::Repair => Some("repair"),
        _ => None,
    };
    record.history.events.iter().filter_map(|event| Some((event, class(event)?))).collect()
}

/// The part of the plane that is shown, for bands from 0 down to `height`.
fn view(record: &Record, height: f64) -> String {
    let above = LINE * marks(record).len().min(MAX_CAPTIONS) as f64 + 4.0;
    format!("0 {} 1030 {}", -above, above + height + 24.0)
}

/// The time axis below `height`, and a line up from it for each fault and repair.
fn frame(record: &Record, axis: &Axis, height: f64) -> Markup {
    let marks = marks(record);
    html! {
        @for at in axis.ticks(TICK / WIDTH) {
            line.tick x1=(x(at, axis)) x2=(x(at, axis)) y1=(height) y2=(height + 5.0) {}
            text.tick x=(x(at, axis)) y=(height + 18.0) { (moment(at)) }
        }
        @for (index, (event, class)) in marks.iter().enumerate() {
            @let (x, from_last) = (x(event.at, axis), marks.len() - index);
            @let top = if from_last <= MAX_CAPTIONS { -LINE * from_last as f64 } else { 0.0 };
            line class=(class) x1=(x) x2=(x) y1=(top) y2=(height) {
                title { (moment(event.at)) ": " (event.text) }
            }
        }
        @for (row, (event, class)) in marks.iter().rev().take(MAX_CAPTIONS).enumerate() {
            @let x = x(event.at, axis);
            @let (anchor, x) = if x > LABELS + WIDTH / 2.0 { ("end", x - 4.0) } else { ("start", x + 4.0) };
            text class={ "caption " (class) } text-anchor=(anchor) x=(x) y=(-LINE * row as f64 - 4.0) {
                @if event.tone == Tone::Broken { "the run fails" } @else { (excerpt(&event.text)) }
            }
        }
    }
}

pub fn faults(record: &Record) -> Markup {
    let axis = Axis::new(marks(record).iter().map(|(event, _)| event.at), record.end);
    html! {
        svg.bands viewBox=(view(record, 20.0)) role="img" aria-label="Faults and repairs over time" {
            text.name x=(LABELS - 8.0) y="14" { "faults, repairs" }
            rect.nothing x=(LABELS) y="0" width=(WIDTH) height="20" {}
            (frame(record, &axis, 20.0))
        }
    }
}

/// An axis with room for each write of a key, each change of its value, and each fault.
fn axis_of(record: &Record, track: &Track) -> Axis {
    let changes = track.sightings.values().flat_map(|all| {
        let runs = all.chunk_by(|one, next| (&one.value, one.life) == (&next.value, next.life));
        runs.map(|run| run[0].first)
    });
    let writes = track.operations.iter().map(|write| write.started);
    let faults = marks(record).into_iter().map(|(event, _)| event.at);
    Axis::new(changes.chain(writes).chain(faults), record.end)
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
    let axis = axis_of(record, track);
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
        svg.bands.dense[row < 10.0] viewBox=(view(record, height)) role="img" aria-label="Values over time" {
            @for (index, node) in scenario.nodes.iter().enumerate() {
                @let y = row * index as f64;
                @let seen = track.on(index);
                text.name x=(LABELS - 8.0) y=(y + row * 0.75) { (node.name) }
                @for (place, sighting) in seen.iter().enumerate() {
                    @let next = seen.get(place + 1).filter(|next| next.life == sighting.life);
                    @let cut = record.history.power_cuts[index].get(sighting.life.boot as usize);
                    @let end = cut.map_or(record.end, |at| sighting.last.max(*at));
                    @let (from, to) = (sighting.first, next.map_or(end, |next| next.first));
                    @let width = (x(to, &axis) - x(from, &axis)).max(1.5);
                    rect class=(class(sighting.value.as_deref())) x=(x(from, &axis)) y=(y) width=(format!("{width:.1}")) height=(row - 1.0) {
                        title {
                            (node.name) ", from " (moment(from)) ": "
                            (sighting.value.as_deref().map_or("nothing".into(), excerpt))
                            @if sighting.value.is_some() { " by " (sighting.author()) }
                        }
                    }
                }
            }
            (frame(record, &axis, height))
            @for write in track.operations.iter().filter(|write| write.ack == Ack::Done) {
                circle cx=(x(write.started, &axis)) cy=(row * (write.node as f64 + 0.5)) r=(row / 4.0) {
                    title { "written at " (moment(write.started)) }
                }
            }
        }
    }
}
