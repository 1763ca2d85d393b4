//! Draws peak memory against step time.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::results::Row;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const SIZE: (u32, u32) = (880, 440);
const LEGEND_WIDTH: u32 = 220;
const FONT: &str = "sans-serif";
const BUDGET_COLOUR: RGBColor = RGBColor(0, 114, 178);
/// With [`BUDGET_COLOUR`], these stay distinct under the common kinds of colour blindness.
const COLOURS: [RGBColor; 4] =
    [RGBColor(213, 94, 0), RGBColor(230, 159, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167)];
const VARIANT_RADIUS: u32 = 6;
const BUDGET_RADIUS: u32 = 3;

/// Returns the plot as SVG.
pub fn draw(title: &str, plain: &Row, per_block: &[Row], budgets: &[Row]) -> Result<String> {
    let variants: Vec<_> =
        [(plain, BLACK)].into_iter().chain(per_block.iter().zip(COLOURS)).collect();
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        area.fill(&WHITE)?;
        let area = area.margin(12, 0, 0, 0).titled(title, (FONT, 20))?;
        // Beside the chart, the legend can hide no point.
        let (left, right) = area.split_horizontally(SIZE.0 - LEGEND_WIDTH);
        chart(&left, plain, &variants, budgets)?;
        legend(&right, plain, &variants)?;
        area.present()?;
    }
    Ok(svg)
}

fn chart(area: &Area, plain: &Row, variants: &[(&Row, RGBColor)], budgets: &[Row]) -> Result<()> {
    let point = |row: &Row| (row.peak() as f64 / bytesize::MIB as f64, 1000.0 * row.seconds());
    let (memory, time) = (variants.iter().map(|&(row, _)| row).chain(budgets).map(point))
        .fold(point(plain), |most, (memory, time)| (most.0.max(memory), most.1.max(time)));
    let (right, top) = (1.05 * memory, 1.1 * time);
    let mut chart = ChartBuilder::on(area)
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(60)
        .build_cartesian_2d(0.0..right, 0.0..top)?;
    // Rounding hides the error in a tick such as 3 * 0.1.
    let tick = |value: &f64| ((value * 1e6).round() / 1e6).to_string();
    chart
        .configure_mesh()
        .x_desc("Peak memory (MiB)")
        .y_desc("Step time (ms)")
        .x_label_formatter(&tick)
        .y_label_formatter(&tick)
        .label_style((FONT, 16))
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .draw()?;

    let level = [0.0, right].map(|memory| (memory, point(plain).1));
    chart.draw_series(DashedLineSeries::new(level, 4, 4, BLACK.mix(0.5).into()))?;
    chart.draw_series(
        (variants.iter())
            .map(|(row, colour)| Circle::new(point(row), VARIANT_RADIUS, colour.filled())),
    )?;
    let style = BUDGET_COLOUR.filled().stroke_width(2);
    chart
        .draw_series(LineSeries::new(budgets.iter().map(point), style).point_size(BUDGET_RADIUS))?;
    Ok(())
}

fn legend(area: &Area, plain: &Row, variants: &[(&Row, RGBColor)]) -> Result<()> {
    let entry = |index: usize, radius, colour: RGBColor, name: &str, detail: &str| -> Result<i32> {
        let y = 32 + 48 * index as i32;
        area.draw(&Circle::new((12, y), radius, colour.filled()))?;
        area.draw(&Text::new(name, (30, y - 6), (FONT, 16)))?;
        let grey = (FONT, 14).into_font().color(&RGBColor(90, 90, 90));
        area.draw(&Text::new(detail, (30, y + 12), grey))?;
        Ok(y)
    };
    for (index, &(row, colour)) in variants.iter().enumerate() {
        let (memory, time) = row.relative_to(plain);
        let detail = format!("{:.0}% memory, {time:.2}x time", 100.0 * memory);
        entry(index, VARIANT_RADIUS, colour, &row.name, &detail)?;
    }
    let y =
        entry(variants.len(), BUDGET_RADIUS, BUDGET_COLOUR, "budgets", "around the whole model")?;
    area.draw(&PathElement::new([(2, y), (22, y)], BUDGET_COLOUR.stroke_width(2)))?;
    Ok(())
}
