//! Errors that point at a place in a file.

use std::borrow::Cow;
use std::fmt;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::{Deserialize, Serialize};

/// A file's text, and what to call it in messages.
#[derive(Debug, Clone)]
pub struct Source {
    /// The path as the user would know it.
    pub name: String,
    /// The contents.
    pub text: Cow<'static, str>,
}

/// A stretch of a file, in bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The first byte.
    pub start: u32,
    /// The byte after the last.
    pub end: u32,
}

/// A message with the file, line and text that it is about.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Diagnostic(String);

impl Source {
    /// An error about part of the file.
    pub fn error(&self, span: Span, message: impl AsRef<str>) -> Diagnostic {
        let (start, end) = (span.start as usize, span.end as usize);
        // A span runs on over the space and comments that follow it, and one line is enough to find the place.
        let first_line = self.text[start..end].lines().next().unwrap_or_default().trim_end();
        let mark = AnnotationKind::Primary.span(start..start + first_line.len());
        let snippet = Snippet::source(&*self.text).path(&self.name).annotation(mark);
        let report = [Level::ERROR.no_name().primary_title(message.as_ref()).element(snippet)];
        Diagnostic(Renderer::plain().render(&report))
    }
}

impl From<std::ops::Range<usize>> for Span {
    fn from(range: std::ops::Range<usize>) -> Span {
        Span { start: range.start as u32, end: range.end as u32 }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Diagnostic {}
