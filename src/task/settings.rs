//! A task's settings, each with the place that it came from.

use std::fmt::Display;

use serde::Serialize;
use serde_json::Value;

use crate::model::Setting;

pub(super) const SPEC: &str = "the spec";
pub(super) const GRAPH: &str = "the graph";
pub(super) const DEFAULT: &str = "the default";

/// A value with its origin, which is usually the name of a file.
#[derive(Clone, Debug)]
pub(super) struct Stated<T> {
    pub value: T,
    pub origin: String,
}

impl<T> Stated<T> {
    pub fn new(value: T, origin: impl Into<String>) -> Self {
        Self { value, origin: origin.into() }
    }

    pub fn in_spec(value: Option<T>) -> Option<Self> {
        value.map(|value| Self::new(value, SPEC))
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Stated<U> {
        Stated { value: change(self.value), origin: self.origin }
    }
}

/// The settings that a task ended up with, for people to read.
#[derive(Default)]
pub(super) struct Settings(pub Vec<Setting>);

impl Settings {
    pub fn note(&mut self, name: &str, value: impl Display, origin: &str) {
        self.0.push(Setting { name: name.to_owned(), value: value.to_string(), origin: origin.to_owned() });
    }

    /// Notes the value as a spec would write it, and returns it.
    pub fn take<T: Serialize>(&mut self, name: &str, stated: Stated<T>) -> T {
        match serde_json::to_value(&stated.value).unwrap_or_default() {
            Value::String(word) => self.note(name, word, &stated.origin),
            other => self.note(name, other, &stated.origin),
        }
        stated.value
    }
}
