//! Ends `cargo test` with one list of the tests that were skipped, and how to get what they need.

fn main() {
    #[cfg(unix)]
    tickscope_testkit::print_skipped();
}
