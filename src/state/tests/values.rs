//! What is read is the JSON that was written.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::codec::binary::Reader;
use crate::codec::json::Members;
use crate::entry::{Content, Entry, Kind, Value, record};

const SCALARS: &[&str] = &[
    "null",
    "true",
    "false",
    "0",
    "-0",
    "0.1",
    "2.0",
    "1E+400",
    "9007199254740993",
    "123456789012345678901234567890",
    r#""""#,
    r#""a b, {c}: [d]""#,
    r#""\\""#,
    r#""\"\n\u0000\/""#,
    r#""\ud83d\ude00""#,
    r#""ñandú '$(x)' 日本""#,
];

/// The tokens of a random value.
fn generate(random: &mut StdRng, depth: u32, tokens: &mut Vec<String>) {
    let (open, close) = match random.random_range(0..3) {
        0 if depth < 5 => ("{", "}"),
        1 if depth < 5 => ("[", "]"),
        _ => return tokens.push(SCALARS.choose(random).unwrap().to_string()),
    };
    tokens.push(open.into());
    for index in 0..random.random_range(0..4) {
        tokens.extend((index > 0).then(|| ",".into()));
        if open == "{" {
            tokens.extend([format!("\"{}\"", random.random::<u8>()), ":".into()]);
        }
        generate(random, depth + 1, tokens);
    }
    tokens.push(close.into());
}

#[test]
fn values_come_back_exact_through_a_write_the_wire_and_luas_format() {
    for seed in 0..2000 {
        let (mut random, mut tokens) = (StdRng::seed_from_u64(seed), Vec::new());
        generate(&mut random, 0, &mut tokens);
        let space = ["", " ", "\r\n\t"].choose(&mut random).unwrap();
        let (mut writer, mut reader, mut wire) = (node("alice", 1), node("bob", 2), Vec::new());
        writer.assign(&multiwriter(), &tokens.join(space), 0);
        record::encode(&mut wire, "k", &writer.held(&multiwriter()), true, at(0));
        let mut decoder = record::Decoder::new(Kind::Multiwriter, at(0));
        reader.hear(decoder.decode(Reader(&wire).bytes().unwrap()).unwrap().1, 0);
        assert_eq!(reader.tables.digest(), writer.tables.digest(), "seed {seed}");
        let file = Shape::Lua.render(reader.tables.get(&multiwriter()), at(0));
        let stored = Members::parse(&file).unwrap().require("k").unwrap();
        let entry = shape::read_multiwriter("k", stored, true).unwrap();
        assert_eq!(entry.content.value().unwrap().text(), tokens.concat(), "seed {seed}");
    }
}

#[test]
fn values_that_differ_in_any_way_but_spelling_are_different() {
    let nested = [
        "{}",
        "[]",
        "[[]]",
        "[null]",
        "[1,2]",
        "[2,1]",
        "[[1],2]",
        "[1,[2]]",
        r#"{"1":1}"#,
        "[1]",
        r#"{"a":1,"b":2}"#,
        r#"{"a":2,"b":1}"#,
        r#"{"a":null}"#,
        r#""null""#,
        r#""0""#,
        "2",
        "9007199254740992",
    ];
    let mut seen = std::collections::BTreeSet::from([Content::Removed.hash()]);
    for text in SCALARS.iter().chain(&nested) {
        assert!(seen.insert(Value::parse(text).unwrap().hash()), "{text}");
    }
}

#[test]
fn an_object_that_repeats_a_name_is_not_the_same_in_another_order() {
    let hash = |text| Value::parse(text).unwrap().hash();
    assert_ne!(hash(r#"{"a":1,"a":2}"#), hash(r#"{"a":2,"a":1}"#));
}

#[test]
fn unknown_fields_of_a_record_are_passed_on() {
    let (mut first, mut second) = (Vec::new(), Vec::new());
    record::encode(&mut first, "k", &entry(0, 0, "a", "1"), true, at(0));
    first.extend([99, 3, b'n', b'e', b'w']);
    first[0] += 5;
    let (key, entry) = record::Decoder::new(Kind::Multiwriter, at(0)).decode(&first[1..]).unwrap();
    record::encode(&mut second, &key, &entry, true, at(0));
    assert_eq!(first, second);
}

#[test]
fn unknown_members_cannot_stand_in_for_known_ones_or_break_the_output() {
    for members in [r#"{"data":2,"author":"mallory"}"#, r#"{"a":"#, "[1]"] {
        let extra = Some(record::with_lua_members(members));
        let text =
            shape::lua_entry("k", &Entry { extra, ..entry(0, 0, "a", "1") }, Some(millis(1)));
        assert_eq!(text, r#"{"bleachTTL":1,"author":"a","data":1}"#);
    }
}
