//! The viewer on a million samples.

use tickscope_testkit::Run;

use crate::measure::{Bench, scratch, seconds};
use crate::synthetic::recording;

pub fn run(bench: &Bench) {
    let scratch = scratch();
    scratch.write("tickscope.tks", recording(bench.scaled(1_000_000), 20_000, bench.scaled(50_000)));
    bench.show("Making the viewer's page for a million samples", "s", || {
        seconds(|| scratch.tickscope("export -f html -o page.html").succeeds())
    });
    bench.show("Its size", "MiB", || scratch.read("page.html").len() as f64 / f64::from(1 << 20));
    let Some(runs) =
        (0..bench.runs).map(|_| scratch.browse("speed", "page.html", ().into())).collect::<Option<Vec<_>>>()
    else {
        return;
    };
    for (key, what) in [
        ("paint", "Its first paint"),
        ("zoom", "Its slowest zoom, with the code"),
        ("search", "Its slowest search"),
        ("range", "Choosing a range in it"),
        ("invert", "Inverting it"),
    ] {
        let mut times = runs.iter().filter_map(|run| run[key].as_f64());
        bench.show(what, "ms", || times.next().expect("a time"));
    }
}
