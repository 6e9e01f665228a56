use super::*;

fn pairs<'a>(members: &'a Members<'_>) -> Vec<(&'a str, &'a str)> {
    members.0.iter().map(|(name, value)| (name.as_str(), *value)).collect()
}

fn refusal(text: &str) -> String {
    Members::parse(text).err().unwrap().message.clone()
}

#[test]
fn an_object_splits_into_names_and_untouched_values() {
    let members = Members::parse("\r\n{ \"z\\u00f1\" : 1.50 ,\r\n\"a\": [1, {}] }\r\n").unwrap();
    assert_eq!(pairs(&members), [("zñ", "1.50"), ("a", "[1, {}]")]);
}

#[test]
fn luas_empty_table_and_no_text_are_empty_maps_and_empty_lists() {
    for text in ["", " \r\n", "[]", "[ ]", "{}"] {
        assert!(Members::parse(text).unwrap().0.is_empty() && elements(text).unwrap().is_empty());
    }
}

#[test]
fn a_table_that_lua_wrote_as_an_array_has_keys_from_one() {
    assert_eq!(pairs(&Members::parse_table("[7,8]").unwrap()), [("1", "7"), ("2", "8")]);
}

#[test]
fn the_last_of_two_members_of_one_name_counts() {
    assert_eq!(Members::parse(r#"{"a":1,"a":2}"#).unwrap().get("a"), Some("2"));
}

#[test]
fn invalid_json_is_refused_with_its_position() {
    for (text, position) in [
        ("{\"a\":1,\n\"b\":}", "line 2 column 5"),
        ("{\"a\":1,}", "line 1 column 8"),
        ("{\"a\":1} x", "line 1 column 9"),
        ("{'a':1}", "line 1 column 2"),
        ("{\"a\":", "line 1 column 5"),
        ("nonsense", "line 1 column 2"),
        ("// comment\r\n{}", "line 1 column 1, near '// comment'"),
        ("{\n\"ñ\": NaN\n}", "line 2 column 7, near 'NaN'"),
        ("{“a”: 1}", "line 1 column 2, near '“a”: 1}'"),
    ] {
        let message = refusal(text);
        assert!(message.starts_with("invalid JSON") && message.contains(position), "{message}");
    }
}

#[test]
fn a_wrong_shape_is_named() {
    for (text, found) in
        [("[1]", "an array"), ("\"a\"", "a string"), ("null", "null"), ("-1", "a number")]
    {
        assert!(refusal(text).ends_with(&format!("found {found}")), "{text}");
    }
    assert!(elements(r#"{"a":1}"#).unwrap_err().message.ends_with("found an object"));
}

#[test]
fn width_is_checked_for_each_container_down_to_a_level() {
    let text = r#"{"a,,,":[1,2,3],"b":[1,2,[1,2,3,4]]}"#;
    let fits = |levels, most| check_width(text, levels, most).is_ok();
    assert_eq!([fits(1, 1), fits(1, 2), fits(2, 2), fits(2, 3)], [false, true, false, true]);
    assert_eq!([fits(3, 3), fits(3, 4)], [false, true]);
}

#[test]
fn a_byte_order_mark_is_dropped_and_other_encodings_are_named() {
    assert_eq!(decode(b"\xef\xbb\xbf{}"), Ok("{}"));
    for bytes in [&b"\"\xf1\""[..], b"\xff\xfe{\0}\0"] {
        assert!(decode(bytes).unwrap_err().message.contains("not UTF-8"));
    }
}

#[test]
fn whole_numbers_are_read_as_lua_writes_them() {
    assert_eq!([integer("-3"), integer("4294967296.0")], [Ok(-3), Ok(1 << 32)]);
    assert!(["1.5", "\"1\"", "null", "1e99"].into_iter().all(|text| integer(text).is_err()));
}

#[test]
fn any_text_stays_text_in_an_object() {
    let text = "\"\\\n\0\u{7f}ñ😀\",\"x\":1";
    let object = Object::default().text(text, text).end();
    let members = Members::parse(&object).unwrap();
    assert_eq!((members.0.len(), members.string(text).as_deref()), (1, Ok(text)));
}

#[test]
fn tokens_keep_strings_whole_and_drop_space() {
    let found: Vec<&str> = tokens(r#" {"a \" ,\\" : [ -1e3,true ] } "#).collect();
    assert_eq!(found, ["{", r#""a \" ,\\""#, ":", "[", "-1e3", ",", "true", "]", "}"]);
}

#[test]
fn a_string_is_read_as_serde_json_reads_it() {
    let parts = [
        "",
        "a",
        "ñ",
        r"\n",
        r"\b\f\r\t",
        r#"\""#,
        r"\\",
        r"\/",
        r"\u0000",
        r"\u00F1",
        r"\ud83d",
        r"\ude00",
        r"\u+123",
        r"\x",
        "\\",
        "\"",
        "\n",
    ];
    for inside in parts
        .iter()
        .flat_map(|a| parts.iter().flat_map(move |b| parts.map(|c| format!("{a}{b}{c}"))))
    {
        let text = format!("\"{inside}\"");
        assert_eq!(string(&text).ok(), serde_json::from_str::<String>(&text).ok(), "{text}");
    }
}
