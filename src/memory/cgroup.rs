//! Finds the memory limits that apply to this process, and reads how much of each is free.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

/// One limit on the process's memory. Other processes may count against it too.
#[derive(Debug, PartialEq)]
pub(super) enum Limit {
    Cgroup(Version, PathBuf),
    /// The machine's memory, which is the limit when no cgroup sets a lower one.
    Machine,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Version {
    V1,
    V2,
}

const MEMINFO: &str = "/proc/meminfo";

/// The limits of the process's own cgroup and of those above it. There are none outside Linux.
pub(super) fn limits() -> Vec<Limit> {
    let Some(machine) = Limit::Machine.bytes() else { return Vec::new() };
    let [membership, mounts] =
        ["/proc/self/cgroup", "/proc/self/mountinfo"].map(|file| read_to_string(file).unwrap_or_default());
    let mut limits = ancestry(&membership, &mounts);
    limits.retain(|limit| limit.bytes().is_some_and(|bytes| bytes < machine));
    if limits.is_empty() { vec![Limit::Machine] } else { limits }
}

impl Limit {
    /// Read afresh each time, because Kubernetes can resize a running container.
    pub(super) fn bytes(&self) -> Option<usize> {
        match self {
            Self::Cgroup(Version::V1, folder) => number(&folder.join("memory.limit_in_bytes")),
            Self::Cgroup(Version::V2, folder) => number(&folder.join("memory.max")),
            Self::Machine => sum_of_fields(Path::new(MEMINFO), &["MemTotal:"])?.checked_mul(1024),
        }
    }

    /// Whether `wanted` more bytes fit under this limit, which is `limit` bytes. Cached files count as
    /// free, because the kernel drops them before it kills anything.
    pub(super) fn has_room(&self, limit: usize, wanted: usize) -> Option<bool> {
        let (folder, usage, cached_files) = match self {
            Self::Cgroup(Version::V1, folder) => {
                (folder, "memory.usage_in_bytes", ["total_active_file", "total_inactive_file"])
            }
            Self::Cgroup(Version::V2, folder) => (folder, "memory.current", ["active_file", "inactive_file"]),
            Self::Machine => {
                return Some(sum_of_fields(Path::new(MEMINFO), &["MemAvailable:"])? >= wanted / 1024);
            }
        };
        let excess = number(&folder.join(usage))?.saturating_add(wanted).saturating_sub(limit);
        Some(excess == 0 || excess <= sum_of_fields(&folder.join("memory.stat"), &cached_files)?)
    }
}

/// The process's memory cgroup, then each one above it as far as they are mounted.
fn ancestry(membership: &str, mounts: &str) -> Vec<Limit> {
    // Where both versions are mounted, a controller that version 1 lists is absent from version 2.
    let found = [Version::V1, Version::V2].into_iter().find_map(|version| {
        let own = membership.lines().find_map(|line| own_cgroup(line, version))?;
        mounts.lines().find_map(|line| {
            // A container's mount may show only its own part of the tree.
            let (root, mount_point) = mount(line, version)?;
            let below = Path::new(own).strip_prefix(root).ok()?;
            let folders = below.ancestors().map(|path| Path::new(mount_point).join(path));
            Some(folders.map(|folder| Limit::Cgroup(version, folder)).collect())
        })
    });
    found.unwrap_or_default()
}

/// Reads a line of /proc/self/cgroup, which is `id:controllers:path`.
fn own_cgroup(line: &str, version: Version) -> Option<&str> {
    let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
    let matches = match version {
        Version::V1 => lists_memory(controllers),
        Version::V2 => controllers.is_empty(),
    };
    matches.then_some(path)
}

/// Reads a line of /proc/self/mountinfo, and returns the cgroup that is mounted and where.
fn mount(line: &str, version: Version) -> Option<(&str, &str)> {
    let (place, filesystem) = line.split_once(" - ")?;
    let (mut place, mut filesystem) = (place.split(' ').skip(3), filesystem.split(' '));
    let matches = match (version, filesystem.next()?) {
        (Version::V1, "cgroup") => lists_memory(filesystem.nth(1)?),
        (Version::V2, "cgroup2") => true,
        _ => false,
    };
    matches.then_some((place.next()?, place.next()?))
}

fn lists_memory(list: &str) -> bool {
    list.split(',').any(|name| name == "memory")
}

fn number(file: &Path) -> Option<usize> {
    read_to_string(file).ok()?.trim().parse().ok()
}

/// Adds up the named fields of a file whose lines each begin with a name and a number.
fn sum_of_fields(file: &Path, names: &[&str]) -> Option<usize> {
    let text = read_to_string(file).ok()?;
    let field = |name: &&str| {
        let mut lines = text.lines().map(str::split_whitespace);
        lines.find_map(|mut words| {
            (words.next() == Some(name)).then(|| words.next()?.parse::<usize>().ok())?
        })
    };
    names.iter().map(field).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNIFIED: &str = "30 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate";

    fn cgroups(version: Version, folders: &[&str]) -> Vec<Limit> {
        folders.iter().map(|folder| Limit::Cgroup(version, folder.into())).collect()
    }

    #[test]
    fn a_service_is_bound_by_its_own_cgroup_and_each_one_above() {
        let folders = ["/sys/fs/cgroup/a.slice/b.service", "/sys/fs/cgroup/a.slice", "/sys/fs/cgroup"];
        assert_eq!(ancestry("0::/a.slice/b.service\n", UNIFIED), cgroups(Version::V2, &folders));
    }

    #[test]
    fn a_container_finds_its_cgroup_at_the_mount_point() {
        assert_eq!(ancestry("0::/\n", UNIFIED), cgroups(Version::V2, &["/sys/fs/cgroup"]));
        let mounts = "7 6 0:33 /pods/a /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu\n\
                      8 6 0:36 /pods/a /sys/fs/cgroup/memory ro master:9 - cgroup cgroup rw,memory\n\
                      9 6 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw";
        let found = ancestry("4:memory:/pods/a\n1:cpu:/pods/a\n0::/\n", mounts);
        assert_eq!(found, cgroups(Version::V1, &["/sys/fs/cgroup/memory"]));
    }

    #[test]
    fn cached_files_count_as_free() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name, text| std::fs::write(folder.path().join(name), text).unwrap();
        write("memory.current", "900\n");
        write("memory.stat", "anon 600\nfile 300\ninactive_file 200\nactive_file 50\n");
        let limit = Limit::Cgroup(Version::V2, folder.path().to_owned());
        assert_eq!([100, 350, 351].map(|wanted| limit.has_room(1000, wanted).unwrap()), [true, true, false]);
        write("memory.max", "max\n");
        assert_eq!(limit.bytes(), None);
    }
}
