//! The name by which the agent knows a replica.

use std::fmt;

const MAX_LABEL_LENGTH: usize = 63;

/// The namespace and name of a ModelServer. They are the only text from the API that becomes part
/// of a replica's paths, and both are DNS labels: no dot, no slash.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    namespace: String,
    server: String,
}

impl Key {
    pub fn new(namespace: &str, server: &str) -> Option<Self> {
        (is_dns_label(namespace) && is_dns_label(server))
            .then(|| Self { namespace: namespace.into(), server: server.into() })
    }

    /// The inverse of `to_string`.
    pub fn parse(text: &str) -> Option<Self> {
        let (namespace, server) = text.split_once('.')?;
        Self::new(namespace, server)
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn server(&self) -> &str {
        &self.server
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.namespace, self.server)
    }
}

fn is_dns_label(text: &str) -> bool {
    (1..=MAX_LABEL_LENGTH).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
        && !text.starts_with('-')
        && !text.ends_with('-')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_survives_being_a_file_name() {
        let key = Key::new("plant-1", "defects").unwrap();
        assert_eq!(Key::parse(&key.to_string()), Some(key));
    }

    #[test]
    fn no_hostile_name_makes_a_key() {
        let long = "a".repeat(64);
        let names = [
            "", ".", "..", "../etc", "a/b", "/a", "a.b", "-rf", "a b", "a\n", "a\0", "$(X)", "é", "A", &long,
        ];
        for name in names {
            assert_eq!(Key::new(name, "ok"), None, "{name:?}");
            assert_eq!(Key::new("ok", name), None, "{name:?}");
        }
    }
}
