//! Writes the viewer as one page, with the profile inside it in three parts: `about`, `columns` and `listings`.

mod columns;
mod history;
mod listings;
mod marks;
mod memory;
mod sources;
mod tables;
mod texts;

use std::io::{self, Write};

use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderWriter;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use serde_json::{Value, json};
use tickscope_analysis::diff::Matching;
use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::Profile;
use tickscope_analysis::quality::counters_in_words;
use tickscope_analysis::sources::AllowedSources;
use tickscope_format::Ending;
use tickscope_format::records::Start;
use tickscope_text::{inert, markup};
use tickscope_wire::WaitState;

use self::columns::Columns;
use self::sources::Excerpts;
use self::tables::Tables;

#[derive(Default)]
pub struct Page {
    pub sources: AllowedSources,
    /// Whether loading it again gives newer samples.
    pub is_live: bool,
    pub comparison: Option<Comparison>,
    /// Whether it opens with a runtime's machinery unfolded. It has a switch, so its profile must not be folded.
    pub shows_runtime: bool,
}

/// Describes a profile of two recordings that were merged and kept apart.
pub struct Comparison {
    /// How many of the processes are the first recording's.
    pub processes_before: usize,
    pub names: [String; 2],
    pub matching: Matching,
    /// Each side's own [`quality`].
    pub qualities: [Value; 2],
    /// Source is shown for the later side.
    pub later_start: Start,
}

/// What the Quality view shows of one recording.
pub fn quality(Profile { contents, quality, .. }: &Profile<'_>) -> Value {
    let mut advice = quality.advice(contents);
    // A recording that is not whole has its advice already.
    if let (Some(why), Ending::Whole) = (quality.why_cut_short(contents), contents.ending) {
        advice.push(format!("This may be only part of the work, because {why}."));
    }
    let summary = if quality.totals.stacks() == 0 { Vec::new() } else { quality.summary(contents) };
    json!({"summary": summary, "advice": advice, "counters": counters_in_words(contents)})
}

pub(super) fn write(profile: &Profile<'_>, metric: Metric, out: &mut impl Write) -> io::Result<()> {
    Page::default().write(profile, metric, out).map(drop)
}

impl Page {
    /// Returns how many source files it has lines of.
    pub fn write(&self, profile: &Profile<'_>, metric: Metric, out: &mut dyn Write) -> io::Result<usize> {
        let command = inert(&profile.command.join(" ")).into_owned();
        // A live page asks its server whether it is still there before it reloads.
        let policy =
            if self.is_live { "default-src 'none'; connect-src 'self'" } else { "default-src 'none'" };
        let page = tickscope_viewer::PAGE.replacen("default-src 'none'", policy, 1);
        let (head, body) = page.split_once("<title></title>").unwrap_or((&page, ""));
        write!(
            out,
            "{head}<title>{} · Tickscope</title>\n<style>\n{}</style>{body}",
            markup(&command),
            tickscope_viewer::STYLE
        )?;

        let mut tables = Tables::new(profile);
        let mut columns = Columns::default();
        let places = embed(out, "listings", |out| listings::write(profile, &mut tables.texts, out))?;
        tables.add_columns(&places, self.comparison.as_ref().map(|sides| &sides.matching), &mut columns);
        history::add_columns(profile, &tables, &mut columns)?;
        let start = self.comparison.as_ref().map_or(&profile.contents.start, |sides| &sides.later_start);
        let sources = sources::excerpts(
            profile.contents,
            start,
            tables.sampled_lines(),
            &self.sources,
            &mut tables.texts,
        );
        let files_shown = sources.files.values().filter(|lines| lines.is_object()).count();
        let mut about = self.about(profile, metric, &command, &tables, sources);
        about["series"] = marks::add_columns(profile, &mut columns)?;
        about["memory"] = memory::histories(profile)?;
        embed(out, "about", |out| write!(out, "{about}"))?;
        embed(out, "columns", |out| columns.write(out))?;

        writeln!(out, r#"<script type="module">"#)?;
        tickscope_viewer::write_script(out)?;
        writeln!(out, "</script>")?;
        out.flush()?;
        Ok(files_shown)
    }

    /// All that is not in columns. viewer/src/model/data.js has its type.
    fn about(
        &self,
        profile: &Profile<'_>,
        metric: Metric,
        command: &str,
        tables: &Tables<'_>,
        sources: Excerpts,
    ) -> Value {
        let contents = profile.contents;
        let start = &contents.start;
        let is_before = |process: u32| {
            self.comparison
                .as_ref()
                .is_some_and(|comparison| (process as usize) < comparison.processes_before)
        };
        let in_use = profile.threads();
        let threads = (0..).zip(&contents.threads).map(|(number, thread)| {
            if !in_use.contains(&number) {
                return json!({"name": "", "tid": 0, "process": "", "title": "", "pid": 0, "isBefore": false, "isIdle": false});
            }
            let process = &contents.processes[thread.process as usize];
            json!({"name": inert(&thread.name), "tid": thread.tid, "process": inert(&process.name), "title": inert(contents.title_of(thread.process)), "pid": process.pid, "isBefore": is_before(thread.process), "isIdle": self.comparison.is_none() && profile.idle_threads.contains(&number)})
        });
        let tags = tables.tags.iter().map(|&tags| {
            let [isolate, state, class] =
                [contents.isolate_of(tags), contents.state_of(tags), contents.class_of(tags)]
                    .map(|name| inert(name.unwrap_or_default()));
            let labels =
                contents.labels_of(tags).map(|(key, value)| inert(&format!("{key}={value}")).into_owned());
            json!({"isolate": isolate, "state": state, "class": class, "labels": Vec::from_iter(labels)})
        });
        let is_offered = |other: Metric| {
            other != Metric::MappedBytes || other == metric || profile.quality.totals.mappings > 0
        };
        let metrics = Metric::ALL.into_iter().filter(|&other| other.is_in(contents) && is_offered(other));
        // An event's period is a count, and says nothing of how fine the timeline can be.
        let period_ns = if start.event.is_empty() { start.period_ns } else { 1 };
        let is_empty = profile.quality.totals.stacks() == 0;
        json!({
            "command": command,
            "startUnixMs": start.unix_time_ns / 1_000_000,
            "duration": contents.duration_ns(),
            "period": period_ns.max(if start.engine == "cpu-timer" { start.kernel_tick_ns } else { 0 }),
            "liveAt": profile.heap.live_at_ns.map(|time_ns| time_ns - start.time_ns),
            "peakAt": profile.heap.peak_ns.saturating_sub(start.time_ns),
            "metric": metric.name(),
            "metrics": Vec::from_iter(metrics.map(|metric| json!({"name": metric.name(), "title": metric.title_in(contents), "unit": metric.unit()}))),
            "qualities": self.comparison.as_ref().map_or_else(|| json!([quality(profile)]), |sides| json!(sides.qualities)),
            "filterNote": profile.filter_note(metric),
            "hasEveryEvent": start.has_every_event(),
            "denserSampling": {"time": profile.denser_sampling(Metric::Samples), "heap": profile.denser_sampling(Metric::AllocBytes)},
            "whyEmpty": is_empty.then(|| profile.quality.why_empty(contents)),
            "waits": Vec::from_iter(WaitState::ALL.iter().map(|wait| wait.name())),
            "hasThreadStates": start.thread_states,
            "canFold": tables.can_fold(),
            "showsRuntime": self.shows_runtime,
            "isLive": self.is_live,
            "compared": self.comparison.as_ref().map(|comparison| comparison.names.each_ref().map(|name| inert(name))),
            "threads": Vec::from_iter(threads),
            "tags": Vec::from_iter(tags),
            "sources": sources.files,
            "newerSources": sources.newer,
            "texts": tables.texts.all,
        })
    }
}

/// Writes one part of the profile, deflated and in base 64, in which no name can be markup.
fn embed<T>(
    out: &mut dyn Write,
    id: &str,
    write: impl FnOnce(&mut dyn Write) -> io::Result<T>,
) -> io::Result<T> {
    write!(out, r#"<script type="application/octet-stream" id="{id}">"#)?;
    let mut packer =
        io::BufWriter::new(ZlibEncoder::new(EncoderWriter::new(&mut *out, &STANDARD), Compression::new(2)));
    let made = write(&mut packer)?;
    packer.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?.finish()?;
    writeln!(out, "</script>")?;
    Ok(made)
}
