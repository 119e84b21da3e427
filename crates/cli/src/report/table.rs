//! The [`Printer`] lays out a report's text: tables that fit the terminal, and lines with a heading in the margin.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::Profile;
use tickscope_text::{inert, percent, share};
use unicode_width::UnicodeWidthStr;

use crate::terminal::{BOLD, DIM, Screen, fit, heat};

const NOTE: Style = AnsiColor::Yellow.on_default();
pub const HEADING_WIDTH: usize = 9;
/// Beyond this, a few long names would push every row's last column out of sight.
const ALIGNED_NAME_WIDTH: usize = 64;
const LEAST_NAME_WIDTH: usize = 30;

pub struct Printer<'a> {
    pub profile: &'a Profile<'a>,
    pub metric: Metric,
    pub screen: Screen,
    pub out: &'a mut dyn Write,
}

pub(super) struct Line {
    /// Each figure as a number, from which its share is worked out, and as text.
    pub figures: Vec<(u64, String)>,
    /// The strokes that join it to its parent in a tree.
    pub branches: String,
    pub name: String,
    pub place: String,
}

impl Printer<'_> {
    pub fn note(&mut self, text: &str) -> io::Result<()> {
        self.headed(NOTE, "Note", text)
    }

    /// Like [`Self::headed`], for a path or a command, which must not be broken.
    pub fn headed_unwrapped(&mut self, heading: &str, text: &str) -> io::Result<()> {
        let heading = self.screen.paint(DIM, format_args!("{heading:HEADING_WIDTH$}"));
        writeln!(self.out, "{heading}{}", inert(text))
    }

    /// Writes a heading in the margin, and wraps the text beside it.
    pub fn headed(&mut self, style: Style, heading: &str, text: &str) -> io::Result<()> {
        let heading = self.screen.paint(style, format_args!("{heading:HEADING_WIDTH$}"));
        writeln!(self.out, "{heading}{}", self.screen.wrap(text, HEADING_WIDTH))
    }

    /// Writes a column of figures for each of `headings`, with their shares of `whole`, and then the names and places.
    pub(super) fn table(
        &mut self,
        headings: &[&str],
        [name_heading, place_heading]: [&str; 2],
        lines: &[Line],
        whole: u64,
    ) -> io::Result<()> {
        let screen = self.screen;
        let amounts = lines.iter().flat_map(|line| &line.figures);
        let amount_width = amounts.map(|(_, amount)| amount.width()).max().unwrap_or(0);
        let figure_width = headings.iter().map(|heading| heading.len()).fold(7 + amount_width, usize::max);
        let room = screen.width.map(|width| width.saturating_sub(headings.len() * (figure_width + 2)));
        let [name_width, place_width] = text_widths(lines, [name_heading, place_heading], room);
        let cut = |text: &str, width: usize| {
            if screen.width.is_some() { fit(&inert(text), width) } else { inert(text).into_owned() }
        };
        let padded_place = |used: usize, place: &str| {
            if place.is_empty() || place_width == 0 {
                return String::new();
            }
            " ".repeat(name_width.saturating_sub(used) + 2) + &cut(place, place_width)
        };

        let figures: String = headings.iter().map(|heading| format!("{heading:>figure_width$}  ")).collect();
        let name_heading = cut(name_heading, name_width);
        let heading = format!("{figures}{name_heading}{}", padded_place(name_heading.width(), place_heading));
        writeln!(self.out, "{}", screen.paint(BOLD, heading))?;
        for line in lines {
            for &(value, ref amount) in &line.figures {
                let text = if value == 0 {
                    "·".into()
                } else {
                    format!("{} {amount:>amount_width$}", percent(value, whole))
                };
                let style = heat(share(value, whole));
                write!(self.out, "{}  ", screen.paint(style, format_args!("{text:>figure_width$}")))?;
            }
            let branches =
                cut(&line.branches, name_width.saturating_sub(LEAST_NAME_WIDTH).max(name_width / 2));
            let name = cut(&line.name, name_width.saturating_sub(branches.width()));
            let place = padded_place(branches.width() + name.width(), &line.place);
            writeln!(self.out, "{}{name}{}", screen.paint(DIM, branches), screen.paint(DIM, place))?;
        }
        Ok(())
    }
}

/// The widths of the names and of the places, which share `room`. A narrow screen gets no places.
fn text_widths(lines: &[Line], [name_heading, place_heading]: [&str; 2], room: Option<usize>) -> [usize; 2] {
    let names = lines.iter().map(|line| line.branches.width() + inert(&line.name).width());
    let name_width = names.fold(name_heading.len(), usize::max);
    let place_width =
        lines.iter().map(|line| inert(&line.place).width()).fold(place_heading.len(), usize::max);
    let Some(room) = room else { return [name_width.min(ALIGNED_NAME_WIDTH), place_width] };
    if room < name_width.min(LEAST_NAME_WIDTH) + 10 {
        return [room.max(8), 0];
    }
    let fair_share = if place_heading == "Module" { room / 3 } else { room * 3 / 5 };
    let place_width = place_width.min((room - 2).saturating_sub(name_width).max(fair_share));
    [name_width.min(room - 2 - place_width), place_width]
}
