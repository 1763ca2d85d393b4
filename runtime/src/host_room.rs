//! How much memory the process has on its host, and may still take.

use std::fs::read_to_string;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

/// The files of one version of control groups.
struct Version {
    mount: &'static str,
    limits: &'static [&'static str],
    usage: &'static str,
    /// In `memory.stat`: the page cache's two lists, and the part of it that is mapped.
    cache: [&'static str; 3],
}

const V1: Version = Version {
    mount: "sys/fs/cgroup/memory",
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    cache: ["total_inactive_file", "total_active_file", "total_mapped_file"],
};
const V2: Version = Version {
    mount: "sys/fs/cgroup",
    limits: &["memory.max", "memory.high"],
    usage: "memory.current",
    cache: ["inactive_file", "active_file", "file_mapped"],
};

/// The least of the control group's limit, the address-space limit and available memory.
pub(crate) fn host_room() -> u64 {
    room_under(Path::new("/"), getrlimit(Resource::As).current)
}

/// The process's resident size, and the most that it has ever been.
pub(crate) fn resident() -> Option<(u64, u64)> {
    let status = read_to_string("/proc/self/status").ok()?;
    Some((field(&status, "VmRSS:")? << 10, field(&status, "VmHWM:")? << 10))
}

fn room_under(root: &Path, address_space: Option<u64>) -> u64 {
    let kibibytes =
        |file: &str, key| Some(field(&read_to_string(root.join(file)).ok()?, key)? << 10);
    let unmapped = address_space
        .map(|limit| limit.saturating_sub(kibibytes("proc/self/status", "VmSize:").unwrap_or(0)));
    let available = kibibytes("proc/meminfo", "MemAvailable:");
    [unmapped, available, in_control_groups(root)].into_iter().flatten().min().unwrap_or(u64::MAX)
}

fn field(text: &str, key: &str) -> Option<u64> {
    let mut lines = text.lines().map(str::split_whitespace);
    lines.find_map(|mut words| (words.next() == Some(key)).then(|| words.next()?.parse().ok())?)
}

/// A container sees its own group at the mount point, so a folder on the way there may be missing.
fn in_control_groups(root: &Path) -> Option<u64> {
    let groups = read_to_string(root.join("proc/self/cgroup")).ok()?;
    let rooms = groups.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let is_memory = controllers.split(',').any(|name| name == "memory");
        let version = if is_memory { Some(&V1) } else { controllers.is_empty().then_some(&V2) }?;
        let folders = Path::new(path.trim_start_matches('/')).ancestors();
        folders.filter_map(|folder| version.room_in(&root.join(version.mount).join(folder))).min()
    });
    rooms.min()
}

impl Version {
    fn room_in(&self, folder: &Path) -> Option<u64> {
        let number =
            |file: &&str| read_to_string(folder.join(file)).ok()?.trim().parse::<u64>().ok();
        let limit = self.limits.iter().filter_map(number).min().filter(|&limit| limit < 1 << 62)?;
        let stat = read_to_string(folder.join("memory.stat")).unwrap_or_default();
        let [inactive, active, mapped] = self.cache.map(|key| field(&stat, key).unwrap_or(0));
        // The kernel gives up cached pages before it kills, but the program's code has to stay.
        let used = number(&self.usage)?.saturating_sub((inactive + active).saturating_sub(mapped));
        Some(limit.saturating_sub(used))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn room(files: &[(&str, &str)], address_space: Option<u64>) -> u64 {
        let root = tempfile::tempdir().unwrap();
        let machine = [
            ("proc/meminfo", "MemTotal: 900 kB\nMemAvailable:  100 kB\n"),
            ("proc/self/status", "VmSize:\t 4 kB\n"),
        ];
        for (name, text) in machine.iter().chain(files) {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        room_under(root.path(), address_space)
    }

    #[test]
    fn the_least_of_three_limits_counts() {
        assert_eq!(room(&[], None), 102_400);
        assert_eq!(room(&[], Some(10_000)), 10_000 - 4096);
        let nested = [
            ("proc/self/cgroup", "0::/jobs/one\n"),
            ("sys/fs/cgroup/jobs/one/memory.max", "max\n"),
            ("sys/fs/cgroup/jobs/one/memory.current", "10\n"),
            ("sys/fs/cgroup/jobs/memory.max", "9000\n"),
            ("sys/fs/cgroup/jobs/memory.high", "8000\n"),
            ("sys/fs/cgroup/jobs/memory.current", "5000\n"),
            (
                "sys/fs/cgroup/jobs/memory.stat",
                "file_mapped 200\ninactive_file 700\nactive_file 500\n",
            ),
        ];
        assert_eq!(room(&nested, Some(10_000)), 4000);
        let container = [
            ("proc/self/cgroup", "5:cpu:/docker/a\n4:memory:/docker/a\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "1000\n"),
        ];
        assert_eq!(room(&container, None), 2000);
    }
}
