//! The local copy of one kind of object, fed by a watch and by the answers to our own writes.

use std::collections::{BTreeMap, BTreeSet};

use kube::api::ObjectMeta;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// Empty for a node.
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn of(metadata: &ObjectMeta) -> Self {
        Self::new(metadata.namespace.clone().unwrap_or_default(), metadata.name.clone().unwrap_or_default())
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

pub struct Table<T> {
    /// Each row with its resourceVersion.
    rows: BTreeMap<Key, (u64, Box<T>)>,
    /// Rows that the list in progress has not shown yet.
    unlisted: BTreeSet<Key>,
    complete: bool,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), unlisted: BTreeSet::new(), complete: false }
    }
}

impl<T> Table<T> {
    /// Whether a list has finished, so that an object which is not here does not exist.
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    pub fn get(&self, key: &Key) -> Option<&T> {
        self.rows.get(key).map(|(_, row)| &**row)
    }

    pub fn version(&self, key: &Key) -> Option<u64> {
        self.rows.get(key).map(|&(version, _)| version)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, &T)> {
        self.rows.iter().map(|(key, (_, row))| (key, &**row))
    }

    /// Whether the table has a newer version, as it may when a watch lags behind our own writes. What a
    /// list shows is never stale, because restoring etcd from a backup lowers the versions.
    pub fn is_stale(&self, key: &Key, version: u64) -> bool {
        !self.unlisted.contains(key) && self.version(key).is_some_and(|known| version < known)
    }

    pub fn put(&mut self, key: &Key, version: u64, row: Option<T>) {
        self.unlisted.remove(key);
        match row {
            Some(row) => self.rows.insert(key.clone(), (version, Box::new(row))),
            None => self.rows.remove(key),
        };
    }

    pub fn begin_list(&mut self) {
        self.unlisted = self.rows.keys().cloned().collect();
    }

    /// Returns the rows whose objects have gone.
    pub fn end_list(&mut self) -> BTreeSet<Key> {
        self.complete = true;
        std::mem::take(&mut self.unlisted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lagging_watch_cannot_undo_a_write_but_a_new_list_can() {
        let (mut table, [a, b]) = (Table::default(), ["a", "b"].map(|name| Key::new("", name)));
        table.put(&a, 7, Some(()));
        table.put(&b, 8, Some(()));
        assert!(table.is_stale(&a, 6) && !table.is_stale(&a, 7));

        table.begin_list();
        assert!(!table.is_stale(&a, 2));
        table.put(&a, 2, Some(()));
        assert_eq!(table.end_list(), [b].into());
    }
}
