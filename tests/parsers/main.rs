//! Seeded property tests of the parsers that read bytes from outside.
//!
//! Each module has a `check` that panics if an input breaks a promise, and valid `samples`. Here
//! the samples are mutated from a fixed seed. `fuzz/` runs the same checks under libFuzzer.

mod cards;
#[cfg(feature = "upstream-peers")]
mod cpp;
mod export;
#[cfg(feature = "upstream-peers")]
mod gzip;
mod journal;
mod native;
mod patches;
mod rig;
mod roll_calls;
mod signed;
mod uci;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

/// Bytes with a meaning in one of the formats.
const TOKENS: &[&[u8]] = &[
    b"\0",
    b"\xff\xff\xff\xff",
    b"\xff\xff\xff\xff\xff\xff\xff\x7f",
    b"\x80",
    b"'",
    b"\"",
    b"\\",
    b"\\\n",
    b"\r",
    b"\n",
    b"#",
    b";",
    b"[",
    b"{",
    b"\\ud800",
    b"9223372036854775807",
    b"-",
    "ñ".as_bytes(),
];

fn mutate(input: &mut Vec<u8>, samples: &[Vec<u8>], random: &mut StdRng) {
    let start = random.random_range(0..=input.len());
    let end = input.len().min(start + random.random_range(1..8));
    let (token, other) = (TOKENS.choose(random).unwrap(), samples.choose(random).unwrap());
    match random.random_range(0..8) {
        0 => input.truncate(start),
        1 => drop(input.drain(start..end)),
        2 => drop(input.splice(start..start, token.iter().copied())),
        3 => drop(input.splice(start.., other[random.random_range(0..other.len())..].to_vec())),
        4 | 5 => input[start..].iter_mut().zip(*token).for_each(|(byte, new)| *byte = *new),
        _ => input[start..end].iter_mut().take(1).for_each(|byte| *byte = random.random()),
    }
}

/// `check` returns whether it got anything out of the input, which shows that the mutations neither
/// all pass nor all fail at the first byte.
fn survives_mutations(check: fn(&[u8]) -> bool, samples: &[Vec<u8>], rounds: u64) {
    assert!(samples.iter().all(|sample| check(sample)), "a sample is not valid");
    let mut understood = 0;
    for seed in 0..rounds {
        let mut random = StdRng::seed_from_u64(seed);
        let mut input = samples.choose(&mut random).unwrap().clone();
        for _ in 0..random.random_range(1..4) {
            mutate(&mut input, samples, &mut random);
        }
        let outcome = std::panic::catch_unwind(|| check(&input));
        understood += u64::from(outcome.unwrap_or_else(|_| panic!("{}", input.escape_ascii())));
    }
    assert!((rounds / 20..rounds - rounds / 20).contains(&understood), "{understood} of {rounds}");
}

#[test]
fn native_messages_leave_a_sound_node_whatever_their_bytes() {
    survives_mutations(native::check, &native::samples(), 4000);
}

#[cfg(feature = "upstream-peers")]
#[test]
fn cpp_frames_leave_a_sound_node_whatever_their_bytes() {
    survives_mutations(cpp::check, &cpp::samples(), 4000);
}

#[test]
fn stored_files_open_to_a_sound_node_whatever_their_bytes() {
    survives_mutations(journal::check, &journal::samples(), 4000);
}

#[test]
fn exports_and_lua_states_end_no_unseen_write_whatever_their_bytes() {
    survives_mutations(export::check, &export::samples(), 4000);
}

#[test]
fn a_config_reads_back_as_it_is_printed_or_names_a_line() {
    survives_mutations(uci::check, &uci::samples(), 20_000);
}

#[test]
fn a_protected_type_takes_only_what_was_signed_whatever_the_bytes() {
    survives_mutations(signed::check, &signed::samples(), 4000);
}

#[cfg(feature = "upstream-peers")]
#[test]
fn a_packed_body_stays_within_its_limit_whatever_its_bytes() {
    survives_mutations(gzip::check, &gzip::samples(), 4000);
}

#[test]
fn a_closed_node_lets_in_only_the_admitted_whatever_their_cards_say() {
    survives_mutations(cards::check, &cards::samples(), 1000);
}

#[test]
fn patches_combine_alike_in_either_order_whatever_their_logs_say() {
    survives_mutations(patches::check, &patches::samples(), 4000);
}

#[test]
fn roll_calls_print_only_text_whatever_their_questions_and_answers_say() {
    survives_mutations(roll_calls::check, &roll_calls::samples(), 2000);
}
