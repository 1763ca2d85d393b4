//! Draws peak memory against step time.

use anyhow::Result;
use plotters::prelude::*;

use crate::results::Row;

const FONT: &str = "sans-serif";
const BUDGET_COLOUR: RGBColor = RGBColor(0, 114, 178);
/// With [`BUDGET_COLOUR`], these stay distinct under the common kinds of colour blindness.
const COLOURS: [RGBColor; 4] =
    [RGBColor(213, 94, 0), RGBColor(230, 159, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167)];

/// Returns the plot as SVG.
pub fn draw(subtitle: &str, plain: &Row, per_block: &[Row], budgets: &[Row]) -> Result<String> {
    let point = |row: &Row| (row.peak() as f64 / bytesize::MIB as f64, 1000.0 * row.seconds());
    let (most_memory, most_time) = (per_block.iter().chain(budgets).map(point))
        .fold(point(plain), |most, (memory, time)| (most.0.max(memory), most.1.max(time)));

    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, (760, 480)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption(subtitle, (FONT, 20))
        .margin(16)
        .x_label_area_size(48)
        .y_label_area_size(64)
        .build_cartesian_2d(0.0..1.05 * most_memory, 0.0..1.15 * most_time)?;
    chart
        .configure_mesh()
        .x_desc("Peak memory (MiB)")
        .y_desc("Step time (ms)")
        .label_style((FONT, 16))
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .draw()?;

    chart
        .draw_series(
            LineSeries::new(budgets.iter().map(point), BUDGET_COLOUR.filled().stroke_width(2))
                .point_size(3),
        )?
        .label("one region with a budget")
        .legend(|(x, y)| PathElement::new([(x, y), (x + 20, y)], BUDGET_COLOUR.stroke_width(2)));
    for (row, colour) in [(plain, BLACK)].into_iter().chain(per_block.iter().zip(COLOURS)) {
        chart
            .draw_series([Circle::new(point(row), 6, colour.filled())])?
            .label(&row.name)
            .legend(move |(x, y)| Circle::new((x + 10, y), 6, colour.filled()));
    }
    // No step takes no time, so the lower corners are free.
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::LowerRight)
        .label_font((FONT, 16))
        .background_style(WHITE)
        .border_style(BLACK.mix(0.3))
        .draw()?;
    area.present()?;
    drop(chart);
    drop(area);
    Ok(svg)
}
