//! Shows that work is going on, on standard error.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar that disappears when it is dropped, and is hidden when standard error is not a terminal.
pub fn bar(label: &str, total: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix:24} [{bar:24}] {percent:>3}% {eta:>4} {msg}")
        .expect("the template is valid")
        .progress_chars("=> ");
    let bar = ProgressBar::new(total as u64)
        .with_style(style)
        .with_prefix(label.to_owned())
        .with_finish(ProgressFinish::AndClear);
    bar.tick();
    bar
}

/// Returns a function to call with each step's loss. A log gets a few lines in place of the bar.
pub fn steps(label: &str, total: usize) -> impl FnMut(f64) {
    let bar = bar(label, total);
    move |loss| {
        bar.set_message(format!("loss {loss:.4}"));
        bar.inc(1);
        let step = bar.position() as usize;
        if bar.is_hidden() && (step.is_multiple_of(total.div_ceil(5)) || step == total) {
            eprintln!("{label}: step {step} of {total}, loss {loss:.4}");
        }
    }
}
