//! Signs of life on standard error. They appear only on a terminal, and go when they are dropped.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Does some work of unknown length.
pub fn while_showing<T>(message: &'static str, work: impl FnOnce() -> T) -> T {
    let _spinner = shown(ProgressBar::new_spinner(), "{spinner} {msg} ({elapsed})", message);
    work()
}

pub fn bar(message: &'static str, length: u64) -> ProgressBar {
    shown(ProgressBar::new(length), "{msg} {wide_bar} {percent}%", message)
}

fn shown(bar: ProgressBar, template: &str, message: &'static str) -> ProgressBar {
    if bar.is_hidden() {
        return bar;
    }
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    let bar = bar.with_style(style).with_message(message).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}
