//! Throughput against latency, with a numbered point for each row of the table.

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::Result;
use crate::report::millis;
use crate::search::{Findings, Note, Row};
use crate::trial::Measure;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Pixel = (i32, i32);

const FONT: (&str, i32) = ("sans-serif", 17);
const LINE: i32 = 18;

const WINNER: RGBColor = RGBColor(0, 140, 60);
const AS_GIVEN: RGBColor = RGBColor(215, 110, 0);
const TRIED: RGBColor = RGBColor(30, 100, 200);
const COMPARED: RGBColor = RGBColor(125, 125, 125);

struct Point<'a> {
    number: usize,
    row: &'a Row,
    at: (f64, f64),
    colour: RGBColor,
}

fn points(findings: &Findings) -> Vec<Point<'_>> {
    let mut points = Vec::new();
    for (number, row) in (1..).zip(&findings.rows) {
        let Ok(Measure { rate, p99 }) = row.outcome else { continue };
        let colour = match row.note {
            Note::Winner => WINNER,
            Note::AsGiven => AS_GIVEN,
            Note::OnlyCompared => COMPARED,
            Note::None | Note::Kept | Note::NoClearGain => TRIED,
        };
        points.push(Point { number, row, at: (rate, millis(p99).max(0.1)), colour });
    }
    points
}

pub(crate) fn draw(findings: &Findings) -> Result<String> {
    let (mut svg, points) = (String::new(), points(findings));
    {
        let canvas = SVGBackend::with_string(&mut svg, (1200, 700)).into_drawing_area();
        canvas.fill(&WHITE)?;
        let (left, right) = canvas.split_horizontally(880);
        chart(&left, findings, &points)?;
        legend(&right, &points)?;
        canvas.present()?;
    }
    Ok(svg)
}

fn chart(area: &Area<'_>, findings: &Findings, points: &[Point<'_>]) -> Result<()> {
    let goal = millis(findings.goal.p99);
    let fastest = points.iter().map(|it| it.at.0).fold(1.0, f64::max) * 1.15;
    let latencies = points.iter().map(|it| it.at.1);
    let (least, most) = (latencies.clone().fold(goal, f64::min), latencies.fold(goal, f64::max));
    let span = least / 2.0..most * 2.0;
    // The library marks only powers of ten, of which a narrow span may have none.
    let ticks = (-2..6).flat_map(|power| [1.0, 2.0, 5.0].map(|it| it * 10_f64.powi(power)));
    let ticks = ticks.filter(|it| span.contains(it)).collect();
    let title = match findings.noise.is_too_high() {
        true => "Too noisy to judge: the orange points have the same settings",
        false => "Lower and further right is better",
    };
    let mut chart = ChartBuilder::on(area)
        .caption(title, ("sans-serif", 24))
        .margin(16)
        .x_label_area_size(50)
        .y_label_area_size(70)
        .build_cartesian_2d(0.0..fastest, span.log_scale().with_key_points(ticks))?;
    (chart.configure_mesh().x_desc("records a second").y_desc("p99 latency, ms"))
        .light_line_style(TRANSPARENT)
        .label_style(FONT)
        .x_labels(8)
        .x_label_formatter(&|rate| format!("{rate:.0}"))
        .y_label_formatter(&|p99| format!("{}", (p99 * 100.0).round() / 100.0))
        .draw()?;
    chart.draw_series([PathElement::new([(0.0, goal), (fastest, goal)], RED)])?;

    let pixels: Vec<_> = points.iter().map(|it| chart.backend_coord(&it.at)).collect();
    let (mut taken, goal_line) = (pixels.clone(), chart.backend_coord(&(0.0, goal)).1);
    for (point, &(x, y)) in points.iter().zip(&pixels) {
        let label = free_place((x, y), &taken, goal_line);
        taken.push(label);
        let short_of_label = |from: i32, to: i32| to - (to - from).clamp(-7, 7);
        let line = [(x, y), (short_of_label(x, label.0), short_of_label(y, label.1))];
        area.draw(&PathElement::new(line, point.colour.mix(0.4)))?;
        area.draw(&Circle::new((x, y), 4, point.colour.filled()))?;
        let style = FONT.into_font().color(&point.colour);
        area.draw(&Text::new(point.number.to_string(), (label.0 - 7, label.1 - 6), style))?;
    }
    Ok(())
}

/// The nearest place for a number that covers no point, no other number, and not the goal.
fn free_place((x, y): Pixel, taken: &[Pixel], goal_line: i32) -> Pixel {
    let ring = |radius: i32| {
        (0..16).map(move |step| {
            let (sin, cos) = (f64::from(step) * std::f64::consts::TAU / 16.0).sin_cos();
            (x + (f64::from(radius) * cos) as i32, y - (f64::from(radius) * sin) as i32)
        })
    };
    let is_free =
        |at: &Pixel| taken.iter().all(|it| (it.0 - at.0).abs() > 19 || (it.1 - at.1).abs() > 14);
    (16..)
        .step_by(5)
        .flat_map(ring)
        .filter(|at| (at.1 - goal_line).abs() > 8)
        .find(is_free)
        .expect("the rings never end")
}

fn legend(area: &Area<'_>, points: &[Point<'_>]) -> Result<()> {
    let kinds = [
        (WINNER, "the winner"),
        (AS_GIVEN, "your settings, repeated"),
        (TRIED, "tried on the best so far"),
        (COMPARED, "only compared"),
    ];
    let mut y = 40;
    for (colour, text) in
        kinds.into_iter().filter(|it| points.iter().any(|point| point.colour == it.0))
    {
        area.draw(&Circle::new((10, y + 6), 4, colour.filled()))?;
        area.draw(&Text::new(text, (28, y), FONT))?;
        y += LINE;
    }
    area.draw(&PathElement::new([(2, y + 6), (18, y + 6)], RED))?;
    area.draw(&Text::new("the goal", (28, y), FONT))?;
    y += LINE * 2;
    for Point { number, row, colour, .. } in points {
        area.draw(&Text::new(number.to_string(), (2, y), FONT.into_font().color(colour)))?;
        area.draw(&Text::new(row.label.as_str(), (28, y), FONT))?;
        y += LINE;
    }
    Ok(())
}
