//! What the user has chosen, and what each key does to that.

use std::ops::ControlFlow;
use std::time::{Duration, SystemTime};

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::fetch::{Answer, Question, Row, Screen, Target};
use crate::api::Params;
use crate::model::{label, printable};
use crate::units::before;

/// What `+` and `-` step through, in seconds.
const SPANS: [u64; 10] = [5, 10, 30, 60, 300, 900, 3_600, 6 * 3_600, 86_400, 7 * 86_400];

/// One step of the way from the services to a function.
pub struct Level {
    pub screen: Screen,
    /// What was chosen to get here.
    pub title: String,
    filters: Params,
    /// The row that the cursor is on. It stays with that when the order changes.
    cursor: Option<(Target, &'static str)>,
    pub search: String,
}

pub struct State {
    /// The levels above the present one.
    pub above: Vec<Level>,
    pub level: Level,
    pub span: Duration,
    /// None for the present.
    pub until: Option<SystemTime>,
    /// The latest answer to the present question.
    pub answer: Option<Answer>,
    /// Why the daemon did not answer last time.
    pub error: Option<String>,
    /// The end of the present, as the daemon last had it.
    now: Option<SystemTime>,
    pub is_typing: bool,
    pub is_by_total: bool,
    pub shows_help: bool,
    /// How many rows fit on the screen, and the first of them.
    pub page: usize,
    pub scroll: usize,
}

impl State {
    pub fn new(filters: Params, span: Duration, until: Option<SystemTime>) -> Self {
        let level = Level {
            screen: Screen::Services,
            title: "all".into(),
            filters,
            cursor: None,
            search: String::new(),
        };
        let (above, answer, error, now, is_typing, is_by_total, shows_help, page, scroll) =
            Default::default();
        Self {
            above,
            level,
            span,
            until,
            answer,
            error,
            now,
            is_typing,
            is_by_total,
            shows_help,
            page,
            scroll,
        }
    }

    /// What to ask for a terminal of that `width`.
    pub fn question(&self, width: u16) -> Question {
        let Level { screen, filters, .. } = &self.level;
        Question {
            screen: screen.clone(),
            filters: filters.clone(),
            span: self.span,
            until: self.until,
            width,
        }
    }

    /// An answer that has failed leaves the earlier one on the screen, under the error.
    pub fn take_answer(&mut self, answer: anyhow::Result<Answer>) {
        self.error = answer.as_ref().err().map(|error| printable(&format!("{error:#}")).into_owned());
        if let Ok(answer) = answer {
            if self.until.is_none_or(|until| until > answer.until) {
                (self.now, self.until) = (Some(answer.until), None);
            }
            self.answer = Some(answer);
        }
    }

    /// The rows that the search leaves, in their order.
    pub fn rows(&self) -> Vec<&Row> {
        let (all, search) = (
            self.answer.iter().flat_map(|it| &it.table).flat_map(|it| &it.rows),
            self.level.search.to_lowercase(),
        );
        let mut rows: Vec<&Row> =
            all.filter(|row| search.is_empty() || row.name.to_lowercase().contains(&search)).collect();
        if self.is_by_total && self.level.screen == Screen::Functions {
            rows.sort_by(|a, b| b.total.total_cmp(&a.total));
        }
        rows
    }

    /// The place of the cursor among `rows`. At first it is on the first that is no caller.
    pub fn cursor(&self, rows: &[&Row]) -> usize {
        let is_chosen = |row: &&Row| {
            self.level.cursor.as_ref().is_some_and(|it| (&it.0, it.1) == (&row.target, row.relation))
        };
        rows.iter()
            .position(is_chosen)
            .or_else(|| rows.iter().position(|row| row.relation != "caller"))
            .unwrap_or(0)
    }

    /// It breaks if the key ends the program.
    pub fn press(&mut self, KeyEvent { code, modifiers, .. }: KeyEvent) -> ControlFlow<()> {
        let page = self.page.max(1).cast_signed();
        match code {
            KeyCode::Char('c') if modifiers.contains(KeyModifiers::CONTROL) => return ControlFlow::Break(()),
            KeyCode::Char('q') if !self.is_typing => return ControlFlow::Break(()),
            _ if self.shows_help => self.shows_help = false,
            KeyCode::Char(typed) if self.is_typing => {
                self.level.search.extend(Some(typed).filter(|it| !it.is_control()))
            }
            KeyCode::Backspace if self.is_typing => self.is_typing = self.level.search.pop().is_some(),
            KeyCode::Enter if self.is_typing => self.is_typing = false,
            KeyCode::Esc if self.is_typing || !self.level.search.is_empty() => {
                (self.is_typing, self.level.search) = Default::default()
            }
            KeyCode::Esc | KeyCode::Backspace => self.go_up(),
            KeyCode::Enter => self.go_down(),
            KeyCode::Up | KeyCode::Char('k') => self.move_cursor(-1),
            KeyCode::Down | KeyCode::Char('j') => self.move_cursor(1),
            KeyCode::PageUp => self.move_cursor(-page),
            KeyCode::PageDown => self.move_cursor(page),
            KeyCode::Home | KeyCode::Char('g') => self.move_cursor(isize::MIN),
            KeyCode::End | KeyCode::Char('G') => self.move_cursor(isize::MAX),
            KeyCode::Left | KeyCode::Char('[') => {
                self.set_time(self.span, self.until.or(self.now).map(|it| before(it, self.span)))
            }
            KeyCode::Right | KeyCode::Char(']') => {
                self.set_time(
                    self.span,
                    self.until.map(|it| it + self.span).filter(|it| self.now.is_none_or(|now| *it < now)),
                );
            }
            KeyCode::Char('n') => self.set_time(self.span, None),
            KeyCode::Char(sign @ ('+' | '=' | '-')) => {
                let mut spans = SPANS.into_iter().map(Duration::from_secs);
                let span = if sign == '-' {
                    spans.rfind(|it| *it < self.span)
                } else {
                    spans.find(|it| *it > self.span)
                };
                self.set_time(span.unwrap_or(self.span), self.until);
            }
            KeyCode::Char('/') => (self.is_typing, self.level.search) = (true, String::new()),
            KeyCode::Char('s') => (self.is_by_total, self.level.cursor) = (!self.is_by_total, None),
            KeyCode::Char('?' | 'h') => self.shows_help = true,
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn set_time(&mut self, span: Duration, until: Option<SystemTime>) {
        if (span, until) != (self.span, self.until) {
            (self.span, self.until, self.answer) = (span, until, None);
        }
    }

    fn move_cursor(&mut self, by: isize) {
        let rows = self.rows();
        let row = rows.get(self.cursor(&rows).saturating_add_signed(by)).or(rows.last());
        self.level.cursor = row.map(|row| (row.target.clone(), row.relation));
    }

    fn go_up(&mut self) {
        if let Some(level) = self.above.pop() {
            (self.level, self.answer, self.scroll) = (level, None, 0);
        }
    }

    fn go_down(&mut self) {
        self.move_cursor(0);
        let Some((target, _)) = self.level.cursor.clone() else { return };
        let filters = self.level.filters.clone();
        let (screen, title, filters) = match target {
            Target::Service(name) if name.is_empty() => return,
            Target::Service(name) => {
                let filters = filters.retaining(|key, _| key != label::SERVICE).with(label::SERVICE, [&name]);
                (Screen::Processes, name, filters)
            }
            // The interrupts have no pid to ask by, and are a service by themselves.
            Target::Process(None | Some(0)) => (Screen::Functions, "all processes".into(), filters),
            Target::Process(Some(pid)) => {
                let filters = filters.retaining(|key, _| !["pid", "tree"].contains(&key)).with("pid", [pid]);
                (Screen::Functions, format!("pid {pid}"), filters)
            }
            Target::Function(name) if self.level.screen == Screen::Calls(name.clone()) => return,
            Target::Function(name) => (Screen::Calls(name.clone()), name, filters),
        };
        let level = Level {
            screen,
            title: printable(&title).into_owned(),
            filters,
            cursor: None,
            search: String::new(),
        };
        self.above.push(std::mem::replace(&mut self.level, level));
        (self.answer, self.scroll) = (None, 0);
    }
}
