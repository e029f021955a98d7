//! Aligns cells in columns that fit a terminal.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// The columns of a terminal that a table may take.
pub const WIDTH: usize = 100;
const GAP: &str = "  ";

/// What a column holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Aligned to the right, and never cut.
    Number,
    /// Never cut.
    Word,
    /// It may lose its end.
    Name,
    /// It may lose its start.
    Path,
}

/// `rows` of printable cells, under the headings of `columns`. The widest names and paths are cut until it fits.
pub fn render<const N: usize>(columns: [(&str, Kind); N], rows: Vec<[String; N]>) -> String {
    let rows = [vec![columns.map(|(heading, _)| heading.to_owned())], rows].concat();
    let mut widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].width()).max().unwrap_or(0).min(WIDTH));
    while widths.iter().sum::<usize>() + GAP.len() * (N - 1) > WIDTH {
        let flexible =
            (0..N).filter(|&at| matches!(columns[at].1, Kind::Name | Kind::Path) && widths[at] > 1);
        let Some(widest) = flexible.max_by_key(|&at| widths[at]) else { break };
        widths[widest] -= 1;
    }
    let line = |row: &[String; N]| {
        let cells: [String; N] = std::array::from_fn(|at| fit(&row[at], columns[at].1, widths[at]));
        cells.join(GAP).trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

fn fit(cell: &str, kind: Kind, width: usize) -> String {
    let mut room = width.saturating_sub(1);
    // A character without width counts too, or there would be no limit to them.
    let fits = |c: &char| room.checked_sub(c.width().unwrap_or(1).max(1)).map(|left| room = left).is_some();
    let cell = match kind {
        _ if cell.width() <= width && cell.chars().count() <= 2 * width => cell.to_owned(),
        Kind::Path => {
            let tail: Vec<char> = cell.chars().rev().take_while(fits).chain(['…']).collect();
            tail.into_iter().rev().collect()
        }
        _ => cell.chars().take_while(fits).chain(['…']).collect(),
    };
    let padding = " ".repeat(width.saturating_sub(cell.width()));
    if kind == Kind::Number { padding + &cell } else { cell + &padding }
}
