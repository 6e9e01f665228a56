use super::options::NAMES;
use super::*;
use crate::codec::address;
use crate::error::exit;
use crate::os::interfaces::Kernel;
use crate::state::{KeepList, Limits, TypeOptions};
use crate::sync::PORT;
use crate::time::Duration;

const KEY: &str = "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff";

/// Each setting as `type.section.name=value`.
fn shown(text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for Section { kind, name, settings, .. } in uci::parse(text).unwrap() {
        lines.extend(settings.iter().map(|s| format!("{kind}.{name}.{}={}", s.name, s.value)));
    }
    lines
}

fn with_options(lines: &str) -> Result<Config> {
    Config::parse(&format!("config shared-state 'options'\n{lines}\n"))
}

fn options(lines: &str) -> Options {
    with_options(lines).unwrap().options
}

#[test]
fn values_are_read_as_uci_reads_them() {
    for (written, value) in [
        ("bare", "bare"),
        ("'two words'", "two words"),
        ("\"two words\"", "two words"),
        (r"two\ words", "two words"),
        (r"'it'\''s'", "it's"),
        (r#"a"b"'c'"#, "abc"),
        (r"'a\b'", r"a\b"),
        (r#""a\"b\\c\n""#, r#"a"b\cn"#),
        ("'a # b; c'", "a # b; c"),
        ("a # comment with a ' in it", "a"),
        ("a#comment", "a"),
        ("'two\nlines'", "two\nlines"),
        ("con\\\ntinued", "continued"),
        ("\"con\\\r\ntinued\"", "continued"),
        ("crlf\r", "crlf"),
        ("'$(ñ)'", "$(ñ)"),
    ] {
        for end in ["", "\n"] {
            let text = format!("config t s\n\toption o {written}{end}");
            assert_eq!(shown(&text), [format!("t.s.o={value}")], "{written}");
        }
    }
}

#[test]
fn sections_and_lists_are_read_as_uci_reads_them() {
    for (text, settings) in [
        ("# only a comment\n\n", &[][..]),
        ("package p\nc 't' \"s\"\no 'a' 1\nl b 2", &["t.s.a=1", "t.s.b=2"]),
        ("config t\n option a 1\nconfig t\n option a 2", &["t..a=1", "t..a=2"]),
        ("config t s\n option a 1\nconfig u\nconfig t s\n option b 2", &["t.s.a=1", "t.s.b=2"]),
        ("config t s\n option a 1\n option a 2", &["t.s.a=2"]),
        ("config t s\n option a 1\n list a 2\n list a 2", &["t.s.a=1", "t.s.a=2", "t.s.a=2"]),
        ("config t s\n list a 1\n list a 2\n option a 3", &["t.s.a=3"]),
        ("config t s\n option a ''\n option b", &[]),
        ("config t s ; option a 1 ; option b 2", &["t.s.a=1", "t.s.b=2"]),
    ] {
        assert_eq!(shown(text), settings, "{text}");
    }
}

#[test]
fn what_uci_refuses_is_refused_with_its_line() {
    for (text, start) in [
        ("option a 1", "line 1: an option comes before"),
        ("config t\n\noptoin a 1", "line 3: expected 'config'"),
        ("config t\n option a 'x\ny'\n option b two words", "line 4: too many words"),
        ("config t\n option a 'half\n option b 1\n", "line 2: the file ends inside a quote"),
        ("config t\n option a=1", "line 2: a name may have only"),
        ("config t my-name", "line 1: a name may have only"),
        ("config t\n option", "line 2: a name is missing"),
        ("# comment\rconfig t\r option a 1\r", "line 1: lines end in CR alone"),
        ("config t s\nconfig u s", "line 2: an earlier section"),
    ] {
        let error = uci::parse(text).unwrap_err();
        assert!(error.message.starts_with(start) && error.code == exit::CONFIG, "{error}");
    }
}

#[test]
fn an_empty_file_gives_the_defaults() {
    let config = Config::parse("").unwrap();
    assert!(config.options == Options::default() && !config.has_options());
}

#[test]
fn the_options_section_is_found_by_its_type_or_by_its_name() {
    for header in ["shared-state", "shared-state main", "shared_state options"] {
        let config = Config::parse(&format!("config {header}\n option port 7")).unwrap();
        assert_eq!((config.options.port, config.complaint), (7, None));
    }
}

#[test]
fn every_option_is_read() {
    let config = with_options(&format!(
        "option address 127.0.0.1\n option port 4000\n option hostname nire\n\
         option interface 'br-lan bat0'\n list interface wlan0\n list peer 'fe80::1%not-yet'\n\
         list candidates http://a/b\n option key {KEY}\n option accept_key {KEY}\n\
         option accept_keyless 1\n option upstream_peers read\n option hook_timeout 5\n\
         option max_types 3\n option max_state_kib 4096\n list quota t=2\n list keep t\n\
         option read_only 1\n list admin_key {KEY}\n option community ' MonteNet'\n\
         option observer 0\n list allow_from server.example"
    ));
    let (config, key) = (config.unwrap(), CommunityKey::parse(KEY).ok());
    let mut keeps = KeepList::default();
    keeps.add("t");
    let expected = Options {
        allowed: vec!["server.example".into()],
        community: crate::codec::binary::hash(b"MonteNet"),
        has_state_limit: true,
        address: [127, 0, 0, 1].into(),
        port: 4000,
        hostname: Some("nire".into()),
        interfaces: vec!["br-lan".into(), "bat0".into(), "wlan0".into()],
        peers: vec!["fe80::1%not-yet".into()],
        candidates: vec!["http://a/b".into()],
        credentials: vec![key.clone(), key, None],
        upstream: Access::Read,
        hook_timeout: 5,
        limits: Limits { types: 3, bytes: 4 << 20 },
        types: TypeOptions {
            quotas: vec![("t".into(), 2048)],
            keeps,
            read_only: true,
            observes: false,
        },
        admins: vec![KEY.into()],
    };
    assert!(config.options == expected && config.complaint.is_none());
    assert!(NAMES.iter().all(|name| config.sections[0].get(name).is_some()));
}

#[test]
fn a_key_turns_upstream_peers_off_unless_they_are_asked_for() {
    assert_eq!(options("").upstream, Access::Write);
    assert_eq!(options(&format!("option key {KEY}")).upstream, Access::Off);
    let both = format!("option upstream_peers write\n option key {KEY}");
    assert_eq!(options(&both).upstream, Access::Write);
}

#[test]
fn a_wrong_value_is_refused_with_its_line_and_without_the_value() {
    for name in NAMES.iter().filter(|name| !["interface", "candidates", "community"].contains(name))
    {
        let error = with_options(&format!("option {name} {}", KEY.repeat(5))).err().unwrap();
        assert!(error.message.starts_with("line 2: ") && error.message.contains(name), "{error}");
        assert!(!error.message.contains(&KEY[..8]), "{error}");
    }
    for line in ["port 0", "port 65536", "hook_timeout 0", "max_types -1", "max_state_kib 4M"] {
        let error = with_options(&format!("option {line}")).err().unwrap();
        assert!(error.message.contains("use a number from 1 to"), "{error}");
    }
}

#[test]
fn a_key_that_is_misspelt_or_in_another_section_is_complained_of_and_never_shown() {
    for (lines, start) in [
        (format!("option Key {KEY}"), "line 2: this option is unknown"),
        (format!("config other\n option key '{KEY} '"), "line 3: this option is ignored here"),
        (format!("list admin_keys {KEY}"), "line 2: this option is unknown"),
        (format!("config other\n list admin_key {KEY}"), "line 3: this option is ignored here"),
    ] {
        let alone = with_options(&lines).err().unwrap().message.clone();
        assert!(alone.contains("leave the node open") && !alone.contains(KEY), "{alone}");
        assert!(alone.contains("'option key' or 'list admin_key'"), "{alone}");
        let keyed = format!("{lines}\n option shown 1\nconfig shared-state\n option key {KEY}");
        let config = with_options(&keyed).unwrap();
        let printed = config.without_keys();
        assert!(config.complaint.unwrap().message.starts_with(start));
        assert!(printed.contains("shown") && !printed.contains(KEY));
    }
}

#[test]
fn a_wrong_data_type_section_costs_only_itself() {
    let section = |name: &str, interval: u32| {
        format!("config dataType\n o name {name}\n o ttl 60\n o update_interval {interval}\n")
    };
    let config = Config::parse(&(section("bad", 0) + &section("good", 30))).unwrap();
    let types: Vec<_> = config.types.iter().map(|t| (t.id.name(), t.lifetime())).collect();
    assert_eq!(types, [("good", Duration::from_secs(91))]);
    let complaint = config.complaint.unwrap().message.clone();
    assert!(complaint.starts_with("line 1: ") && complaint.contains("update_interval is '0'"));
}

#[test]
fn the_registry_reads_back_as_it_was_written() {
    let new = |name, ttl| Registration::new(name, "com\"munity", "30", ttl).unwrap();
    let mut registrations = Vec::new();
    for registration in [new("b", "1"), new("a", "2"), new("b", "3")] {
        registry::add(&mut registrations, registration);
    }
    let read = registry::parse(&registry::render(&registrations));
    assert_eq!(read, Ok(vec![new("a", "2"), new("b", "3")]));
}

#[test]
fn addresses_are_read_in_every_form_that_people_and_discover_write() {
    for (text, expected) in [
        ("192.0.2.1", "192.0.2.1:3490"),
        ("192.0.2.1:80", "192.0.2.1:80"),
        ("::ffff:192.0.2.1", "192.0.2.1:3490"),
        ("2001:db8::1", "[2001:db8::1]:3490"),
        ("[2001:db8::1]", "[2001:db8::1]:3490"),
        ("fe80::1%lo", "[fe80::1%1]:3490"),
        ("[fe80::1%7]:80", "[fe80::1%7]:80"),
        ("ipv6://[fe80::1%25lo]:3490", "[fe80::1%1]:3490"),
    ] {
        assert_eq!(address::parse(&Kernel, text, PORT).unwrap().to_string(), expected);
    }
    for text in ["", "node.lan", "192.0.2.1:", "192.0.2.1:99999", "fe80::1", "fe80::1%no", "[::1]x"]
    {
        assert_eq!(
            address::parse(&Kernel, text, PORT).unwrap_err().code,
            exit::BAD_ADDRESS,
            "{text}"
        );
    }
}
