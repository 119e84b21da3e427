//! The commands `sample` and `step`, which differ in how they get from one stop to the next.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::error::Error;
use std::io::{self, Write};

use tickscope_guests::BLOCK_BYTES;
use tickscope_unwind::{Processor, X86_64};
use tickscope_wire::event::WalkEnd;

use super::modules::Modules;
use super::options::{Command, Options};
use super::session::Session;
use crate::support::sampler::{DEPTH_LIMIT, Sample, Sampler, StackFrame, describe_interpreter};

pub fn sample<'a>(session: &mut Session<'a>, options: &Options) -> Result<(), Box<dyn Error>> {
    run(session, options, Session::next_stop)
}

pub fn step<'a>(session: &mut Session<'a>, options: &Options) -> Result<(), Box<dyn Error>> {
    run(session, options, Session::next_instruction)
}

fn run<'a>(
    session: &mut Session<'a>,
    options: &Options,
    advance: fn(&mut Session<'a>) -> Option<()>,
) -> Result<(), Box<dyn Error>> {
    if !options.containing.is_empty()
        && let Err(error) = session.seek()
    {
        print_interpreters(&mut io::stdout(), &session.modules)?;
        return Err(error.into());
    }
    let mut sampler = Sampler::new(DEPTH_LIMIT);
    let mut tally = Tally::default();
    loop {
        let thread = session.thread();
        let (sample, native) = session.sample(&mut sampler, &thread);
        let pc = thread.registers[usize::from(X86_64::PC)];
        tally.add_stack(stack_text(&sample, &session.modules, options), || session.modules.name_at(pc));
        tally.add_figures(sample, native.end);
        if tally.samples >= options.count || advance(session).is_none() {
            break;
        }
    }
    let out = &mut io::stdout().lock();
    print_interpreters(out, &session.modules)?;
    Ok(tally.print(out, options)?)
}

fn print_interpreters(out: &mut impl Write, modules: &Modules) -> io::Result<()> {
    for (interpreter, path) in &modules.detected {
        writeln!(out, "{}, in {path}", describe_interpreter(interpreter))?;
    }
    if modules.detected.is_empty() {
        writeln!(out, "no interpreter was detected")?;
    }
    Ok(())
}

fn stack_text(sample: &Sample, modules: &Modules, options: &Options) -> String {
    let mut names = Vec::from_iter(sample.state.map(|state| format!("[{state:?}]")));
    if sample.end != WalkEnd::Root {
        names.push(format!("[{:?}]", sample.end));
    }
    names.extend(sample.labels.iter().map(|label| format!("[{label}]")));
    for frame in sample.frames.iter().rev() {
        match frame {
            StackFrame::Guest(..) => names.push(frame.to_string()),
            StackFrame::Native(address) if options.shows_native => names.push(modules.name_at(*address).0),
            StackFrame::Native(_) => {}
        }
    }
    if names.is_empty() { "(no guest frames)".into() } else { names.join(" > ") }
}

struct Sighting {
    count: u64,
    /// The number of the first sample that had the stack, and that sample's instruction.
    first_sample: u64,
    first_place: (String, u64),
}

#[derive(Default)]
struct Tally {
    samples: u64,
    stacks: HashMap<String, Sighting>,
    ends: BTreeMap<WalkEnd, u64>,
    thread_names: BTreeMap<String, u64>,
    /// The samples that had guest frames, and the reads and blocks of those.
    guest_samples: u64,
    reads: usize,
    most_reads: usize,
    blocks: usize,
    gaps: u64,
}

impl Tally {
    fn add_stack(&mut self, stack: String, place: impl FnOnce() -> (String, u64)) {
        let first = || Sighting { count: 0, first_sample: self.samples, first_place: place() };
        self.stacks.entry(stack).or_insert_with(first).count += 1;
        self.samples += 1;
    }

    fn add_figures(&mut self, sample: Sample, end: WalkEnd) {
        *self.ends.entry(end).or_default() += 1;
        if let Some(name) = sample.thread_name {
            *self.thread_names.entry(name).or_default() += 1;
        }
        if !sample.frames.iter().any(StackFrame::is_guest) {
            return;
        }
        let mut blocks = BTreeSet::new();
        for read in sample.asked.reads[..sample.stack_reads].iter().filter(|read| !read.is_empty()) {
            blocks.extend(read.start / BLOCK_BYTES as u64..read.end.div_ceil(BLOCK_BYTES as u64));
        }
        self.guest_samples += 1;
        self.gaps += u64::from(sample.frames.iter().any(StackFrame::is_gap));
        self.reads += sample.stack_reads;
        self.most_reads = self.most_reads.max(sample.stack_reads);
        self.blocks += blocks.len();
    }

    fn print(&self, out: &mut impl Write, options: &Options) -> io::Result<()> {
        let mut stacks: Vec<_> = self.stacks.iter().collect();
        stacks.sort_by_key(|(_, sighting)| sighting.first_sample);
        if options.command == Command::Sample {
            stacks.sort_by_key(|(_, sighting)| std::cmp::Reverse(sighting.count));
        }
        for (stack, Sighting { count, first_sample, first_place: (symbol, offset) }) in stacks {
            write!(out, "{count:7}  {stack}")?;
            if options.command == Command::Step {
                write!(out, "   @ {symbol}+{offset:#x}, step {first_sample}")?;
            }
            writeln!(out)?;
        }
        let Self { samples, guest_samples, gaps, most_reads, .. } = self;
        writeln!(out, "samples: {samples}, of which {guest_samples} had guest frames and {gaps} had a gap")?;
        writeln!(out, "native walks ended: {:?}", self.ends)?;
        writeln!(out, "thread names: {:?}", self.thread_names)?;
        let mean = |total: usize| total as f64 / self.guest_samples.max(1) as f64;
        let (reads, blocks) = (mean(self.reads), mean(self.blocks));
        writeln!(
            out,
            "a sample with guest frames: {reads:.1} reads (at most {most_reads}), {blocks:.1} blocks"
        )
    }
}
