//! What Tickscope costs, beside its peers. Run it on a quiet machine: `cargo bench`, or `cargo bench -- PART`.
//! With `--quick`, or unoptimised, it only shows that it runs.

mod always_on;
mod analysis;
mod attach;
mod heap;
mod interpreters;
mod lifecycle;
mod managed_heaps;
mod measure;
mod profilers;
mod real_programs;
mod runtime;
mod samples;
mod slowdown;
mod switches;
mod synthetic;
mod viewer;
mod waiting;

use self::measure::Bench;

type Part = fn(&Bench);

const PARTS: [(&str, Part); 26] = [
    ("programs", real_programs::run),
    ("long", real_programs::long),
    ("always-on", always_on::run),
    ("build", real_programs::build),
    ("handler", samples::handler),
    ("pause", samples::pause),
    ("large", samples::large_programs),
    ("collector", samples::collector),
    ("slowdown", slowdown::run),
    ("switches", switches::run),
    ("attach", attach::run),
    ("waiting", waiting::run),
    ("interpreters", interpreters::run),
    ("heap", heap::run),
    ("managed", managed_heaps::run),
    ("start", lifecycle::start),
    ("memory", lifecycle::memory),
    ("code-table", analysis::code_table),
    ("report", analysis::report),
    ("exports", analysis::exports),
    ("recording", analysis::recording),
    ("annotate", analysis::annotate),
    ("viewer", viewer::run),
    ("runtime", runtime::tags),
    ("stop", runtime::stop),
    ("on-demand", runtime::on_demand),
];

fn main() {
    let words = Vec::from_iter(std::env::args().skip(1));
    if let [flag, rounds] = &words[..]
        && flag == slowdown::WORK_FLAG
    {
        return slowdown::work_in_threads(rounds.parse().expect("a number of rounds"));
    }
    let bench = Bench::new(words.iter().any(|word| word == "--quick") || cfg!(debug_assertions));
    let named = Vec::from_iter(words.iter().filter(|word| !word.starts_with('-')));
    if let Some(unknown) = named.iter().find(|word| PARTS.iter().all(|(name, _)| name != *word)) {
        eprintln!("There is no part '{unknown}'. Choose from {}.", PARTS.map(|(name, _)| name).join(", "));
        std::process::exit(2);
    }
    for (name, part) in
        PARTS.iter().filter(|(name, _)| named.is_empty() || named.iter().any(|word| word == name))
    {
        println!("\n== {name}");
        part(&bench);
    }
}
