//! What `top` shows, and what the keys do to that.

use std::cmp::Reverse;

use anstyle::Style;
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use tickscope_text::{counted, duration, inert, percent, share};
use unicode_width::UnicodeWidthStr;

use super::figures::{Figures, Key};
use crate::terminal::{BOLD, DIM, fit, heat};

const KEYS: &str = "s sort   / filter   p pause   w save   ↑↓ scroll   q quit";
const PAGE: usize = 10;
/// The widths of the two columns of figures together, and the most for that of places.
const FIGURES_WIDTH: usize = 17;
const MAX_PLACE_WIDTH: usize = 28;

#[derive(Clone, Copy, Default, PartialEq)]
enum Order {
    #[default]
    Own,
    Total,
    Name,
}

pub enum Action {
    Save,
    Quit,
}

#[derive(Default)]
pub struct View {
    pub title: String,
    pub is_wall: bool,
    pub figures: Figures,
    pub is_paused: bool,
    /// It stands in place of the keys until the next is pressed.
    pub message: String,
    order: Order,
    filter: String,
    is_typing: bool,
    first_row: usize,
}

impl View {
    pub fn press(&mut self, KeyEvent { code, modifiers, .. }: KeyEvent) -> Option<Action> {
        self.message.clear();
        match code {
            KeyCode::Char('c') if modifiers.contains(KeyModifiers::CONTROL) => return Some(Action::Quit),
            KeyCode::Up => self.first_row = self.first_row.saturating_sub(1),
            KeyCode::Down => self.first_row += 1,
            KeyCode::PageUp => self.first_row = self.first_row.saturating_sub(PAGE),
            KeyCode::PageDown => self.first_row += PAGE,
            KeyCode::Home => self.first_row = 0,
            KeyCode::Esc => (self.filter, self.is_typing) = (String::new(), false),
            KeyCode::Enter => self.is_typing = false,
            KeyCode::Backspace if self.is_typing => _ = self.filter.pop(),
            KeyCode::Char(character) if self.is_typing => self.filter.push(character),
            KeyCode::Char('/') => (self.filter, self.is_typing, self.first_row) = (String::new(), true, 0),
            KeyCode::Char('s') => {
                self.first_row = 0;
                self.order = match self.order {
                    Order::Own => Order::Total,
                    Order::Total => Order::Name,
                    Order::Name => Order::Own,
                };
            }
            KeyCode::Char('p' | ' ') => self.is_paused = !self.is_paused,
            KeyCode::Char('w') => return Some(Action::Save),
            KeyCode::Char('q') => return Some(Action::Quit),
            _ => {}
        }
        None
    }

    /// Exactly `height` lines, none of which is wider than `width`.
    pub fn lines(&mut self, width: usize, height: usize) -> Vec<(Style, String)> {
        let mut lines = vec![(BOLD, self.title.clone()), (Style::new(), self.overview()), Default::default()];
        self.add_threads(&mut lines, width, (height / 4).max(1));
        lines.push(Default::default());
        self.add_functions(&mut lines, width, height.saturating_sub(1));
        lines.resize(height.saturating_sub(1), Default::default());
        lines.push(match (self.is_typing, &*self.message, &*self.filter) {
            (true, _, filter) => (BOLD, format!("Filter: {filter}▏   Enter keeps it, Esc clears it")),
            (_, "", "") => (DIM, KEYS.into()),
            (_, "", filter) => (DIM, format!("Filter: {filter}   Esc clear   {KEYS}")),
            (_, message, _) => (BOLD, message.into()),
        });
        lines.into_iter().map(|(style, text)| (style, fit(&inert(&text), width))).collect()
    }

    fn overview(&self) -> String {
        let Figures { elapsed_ns, total_ns, samples, threads, .. } = &self.figures;
        let paused = if self.is_paused { "PAUSED   " } else { "" };
        if *elapsed_ns == 0 {
            return format!("{paused}Waiting for the first samples");
        }
        let (span, samples) = (duration(*elapsed_ns), counted(*samples, "sample"));
        let amount = match self.is_wall {
            true => "wall time".into(),
            false => format!("{} of a core", percent(*total_ns, *elapsed_ns)),
        };
        format!(
            "{paused}The last {span}: {amount} in {}, from {samples}",
            counted(threads.len() as u64, "thread")
        )
    }

    fn passes(&self, (name, place): &Key) -> bool {
        let filter = self.filter.to_lowercase();
        name.to_lowercase().contains(&filter) || place.to_lowercase().contains(&filter)
    }

    /// A thread's share is of the time that has passed, as in `top`.
    fn add_threads(&self, lines: &mut Vec<(Style, String)>, width: usize, room: usize) {
        let mut threads = Vec::from_iter(&self.figures.threads);
        threads.sort_by_key(|&(_, &time_ns)| Reverse(time_ns));
        lines.push((BOLD, row([if self.is_wall { "Wall" } else { "CPU" }, "Time"], "Thread", "Id", width)));
        let shown = if threads.len() > room { room - 1 } else { room };
        for &((name, id), &time_ns) in threads.iter().take(shown) {
            let figures = [&*percent(time_ns, self.figures.elapsed_ns), &*duration(time_ns)];
            lines.push((heat(share(time_ns, self.figures.elapsed_ns)), row(figures, name, id, width)));
        }
        if threads.len() > shown {
            lines.push((DIM, row(["", ""], &format!("and {} more", threads.len() - shown), "", width)));
        }
    }

    fn add_functions(&mut self, lines: &mut Vec<(Style, String)>, width: usize, end: usize) {
        let mut functions = Vec::from_iter(self.figures.functions.iter().filter(|(key, _)| self.passes(key)));
        match self.order {
            Order::Own => functions.sort_by_key(|(_, amounts)| Reverse((amounts.own, amounts.total))),
            Order::Total => functions.sort_by_key(|(_, amounts)| Reverse((amounts.total, amounts.own))),
            Order::Name => {}
        }
        let heading =
            |text: &str, order: Order| format!("{}{text}", if order == self.order { "▾" } else { "" });
        let figures = [&*heading("Self", Order::Own), &*heading("Total", Order::Total)];
        lines.push((BOLD, row(figures, &heading("Function", Order::Name), "Module or file", width)));
        let room = end.saturating_sub(lines.len());
        self.first_row = self.first_row.min(functions.len().saturating_sub(room));
        let whole = self.figures.total_ns;
        for ((name, place), amounts) in functions.iter().skip(self.first_row).take(room) {
            let figures = [&*percent(amounts.own, whole), &*percent(amounts.total, whole)];
            let leading = if self.order == Order::Total { amounts.total } else { amounts.own };
            lines.push((heat(share(leading, whole)), row(figures, name, place, width)));
        }
        if functions.is_empty() && !self.filter.is_empty() {
            lines.push((DIM, row(["", ""], "No function matches the filter", "", width)));
        }
    }
}

fn row([first, second]: [&str; 2], name: &str, place: &str, width: usize) -> String {
    let room = width.saturating_sub(FIGURES_WIDTH + 2);
    let place_width = (room / 3).min(MAX_PLACE_WIDTH);
    let name = fit(&inert(name), room - place_width);
    let padding = (room - place_width).saturating_sub(name.width());
    format!("{first:>7} {second:>7}  {name}{:padding$}  {}", "", fit(&inert(place), place_width))
}
