#![no_main]

mod corpus;
#[path = "../../tests/parsers/gzip.rs"]
mod parser;

libfuzzer_sys::fuzz_target!(init: corpus::seed(parser::samples()), |input: &[u8]| {
    parser::check(input);
});
