#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    tickscope_fuzzkit::code_logs::check_low_level_log(input);
});
