//! Writes a flame graph as one SVG file, with the roots at the top. flamegraph.js adds zoom and search.

use std::io::{self, Write};

use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::{CodeKind, Profile};
use tickscope_analysis::tree::{CallTree, Grouping, Label, Order, TreeRow};
use tickscope_format::records::INTERPRETED;
use tickscope_text::{counted, duration, markup, percent, share, size};
use tickscope_wire::fingerprint;

const ROW_HEIGHT: usize = 18;
const HEADING_HEIGHT: usize = 62;
const CHART_HEIGHT: usize = 56;
/// Frames below one part in this many are left out: they stay under a pixel wide at ten times zoom.
const SMALLEST_PART: u64 = 20_000;

const STYLE: &str = "
text { font: 12px system-ui, sans-serif; fill: #1d1d1f }
#title { font-size: 16px; font-weight: 600 }
#details, #matched { fill: #555 }
.button { fill: #0b57d0; cursor: pointer }
#frames svg { cursor: pointer }
#frames rect { stroke: #fff; stroke-width: 1 }
#frames svg:hover rect { filter: brightness(.9) }
#frames .above rect { opacity: .45 }
#frames .match rect { fill: #d9a3ff }
.hidden { display: none }
";

pub(super) fn write(profile: &Profile<'_>, metric: Metric, out: &mut impl Write) -> io::Result<()> {
    let tree = CallTree::new(profile, Grouping::Function, metric);
    let frames = tree.top_down((tree.total() / SMALLEST_PART).max(1), Order::ByName);
    let rows = frames.iter().map(|frame| frame.depth + 2).max().unwrap_or(1);
    let top = HEADING_HEIGHT + if metric.is_of_heap() { CHART_HEIGHT + 28 } else { 0 };
    let chart = if metric.is_of_heap() { live_chart(profile) } else { String::new() };
    let height = top + rows * ROW_HEIGHT + 12;
    let title = markup(&profile.command.join(" "));
    let mut measured = format!(
        "{}: {}, in {}",
        markup(&metric.title_in(profile.contents)),
        metric.show(tree.total()),
        counted(metric.samples(&profile.totals()), "sample")
    );
    let notes =
        Vec::from_iter([profile.filter_note(metric), profile.thinness_note(metric)].into_iter().flatten());
    if !notes.is_empty() {
        measured += &format!(". {}", markup(&notes.join(" ")));
    }
    write!(
        out,
        r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="100%" height="{height}">
<title>{title}</title>
<style>{STYLE}</style>
<rect width="100%" height="100%" fill="#fff"/>
<svg x="1%" width="75%"><text id="title" y="25">{title}</text></svg>
<svg x="1%" width="83%"><text id="details" y="48">{measured}</text></svg>
<text id="search" class="button" x="99%" y="25" text-anchor="end">Search</text>
<text id="reset" class="button hidden" x="99%" y="25" dx="-60" text-anchor="end">Reset zoom</text>
<text id="matched" x="99%" y="48" text-anchor="end"></text>
{chart}<svg id="frames" x="1%" y="{top}" width="98%">
"##
    )?;
    let mut write_frame = |frame: &TreeRow<'_>, row: usize, start: u64| {
        let [x, width] = [start, frame.total].map(|part| 100.0 * share(part, tree.total()));
        let name = markup(&frame.label.name);
        let y = row * ROW_HEIGHT;
        let colour = colour(frame.label);
        let place = frame.label.place();
        let module = if place.is_empty() { place } else { format!(" in {}", markup(&place)) };
        let amount = format!("{}, {}", metric.show(frame.total), percent(frame.total, tree.total()));
        writeln!(
            out,
            r#"<svg x="{x:.4}%" y="{y}" width="{width:.4}%" height="{ROW_HEIGHT}" data-start="{start}" data-total="{}"><title>{name}{module} ({amount})</title><rect width="100%" height="100%" fill="{colour}"/><text x="4" y="13">{name}</text></svg>"#,
            frame.total
        )
    };
    write_frame(&TreeRow { label: &Label::plain("all"), depth: 0, own: 0, total: tree.total() }, 0, 0)?;
    // Where the next frame of each row begins.
    let mut starts = vec![0];
    for frame in &frames {
        starts.truncate(frame.depth + 1);
        let start = starts[frame.depth];
        write_frame(frame, frame.depth + 1, start)?;
        starts[frame.depth] = start.saturating_add(frame.total);
        starts.push(start);
    }
    writeln!(out, "</svg>\n<script><![CDATA[\n{}]]></script>\n</svg>", include_str!("flamegraph.js"))
}

/// Draws the live bytes over time.
fn live_chart(profile: &Profile<'_>) -> String {
    let timeline = &profile.heap.timeline;
    let most = timeline.iter().copied().max().unwrap_or(0);
    let steps = timeline.len().max(1);
    let outline: String =
        timeline.iter().map(|&bytes| format!("V{:.1}h1", 100.0 - 100.0 * share(bytes, most))).collect();
    let peak = size(most);
    let length = duration(profile.contents.duration_ns());
    let below = HEADING_HEIGHT + CHART_HEIGHT + 15;
    format!(
        r##"<svg x="1%" y="{HEADING_HEIGHT}" width="98%" height="{CHART_HEIGHT}" viewBox="0 0 {steps} 100" preserveAspectRatio="none"><rect width="{steps}" height="100" fill="#f4f5f7"/><path d="M0 100{outline}V100z" fill="#8fb4e8"/></svg>
<text x="1%" y="{below}">Live bytes over time, up to {peak}</text><text x="99%" y="{below}" text-anchor="end">{length}</text>
"##
    )
}

/// The hue tells kinds of code and modules apart, and the lightness neighbours. Both stay the same from one profile to the next.
fn colour(label: &Label) -> String {
    let pick = |text: &str, choices: u64| (fingerprint(text.as_bytes()) >> 20) % choices;
    let lightness = 66 + pick(&label.name, 12);
    match label.kind {
        Some(CodeKind::Native) => format!("hsl({},85%,{lightness}%)", 6 + 7 * pick(&label.module, 8)),
        Some(CodeKind::Guest) if label.tiers == [INTERPRETED] => format!("hsl(200,70%,{lightness}%)"),
        Some(CodeKind::Guest) => format!("hsl(130,50%,{lightness}%)"),
        Some(CodeKind::Collected) => format!("hsl(130,18%,{lightness}%)"),
        Some(CodeKind::Unknown) | None => format!("hsl(0,0%,{}%)", lightness + 10),
    }
}
