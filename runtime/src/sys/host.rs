//! How much memory the process has on its host, and may still take.
//!
//! A host fails no allocation: it kills a process that uses too much. Ranks read what is free at about the
//! same time, before any has taken its part, so each may count only on an equal share. One that reads late
//! gets less than it could, and never what the others may still take.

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

/// Where launchers say how many ranks a host has: torchrun and its kin, Open MPI, MPICH and Intel MPI,
/// MVAPICH, Cray's two, and Slurm's `srun`.
const RANKS: [&str; 7] = [
    "LOCAL_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "PMI_LOCAL_SIZE",
    "PALS_LOCAL_SIZE",
    "SLURM_STEP_TASKS_PER_NODE",
];

/// This rank's share of available memory and of what its control groups leave, or what is left of its own
/// address space if that is less.
pub(crate) fn host_room() -> u64 {
    let ranks = ranks(|name| std::env::var(name).ok());
    room_under(Path::new("/"), getrlimit(Resource::As).current, ranks)
}

/// One launcher may have started another, so the largest number counts. Slurm has one for each host, as
/// in `4(x2),3`.
fn ranks(variable: impl Fn(&str) -> Option<String>) -> u64 {
    let most = |list: String| {
        list.split(',').filter_map(|item| item.split('(').next()?.trim().parse().ok()).max()
    };
    RANKS.into_iter().filter_map(variable).filter_map(most).fold(1, u64::max)
}

/// The process's resident size, and the most that it has ever been.
pub(crate) fn resident() -> Option<(u64, u64)> {
    let status = read_to_string("/proc/self/status").ok()?;
    Some((field(&status, "VmRSS:")? << 10, field(&status, "VmHWM:")? << 10))
}

fn room_under(root: &Path, address_space: Option<u64>, ranks: u64) -> u64 {
    let kibibytes =
        |file: &str, key| Some(field(&read_to_string(root.join(file)).ok()?, key)? << 10);
    let unmapped = address_space
        .map(|limit| limit.saturating_sub(kibibytes("proc/self/status", "VmSize:").unwrap_or(0)));
    let available = kibibytes("proc/meminfo", "MemAvailable:");
    let shared = [available, in_control_groups(root)].into_iter().flatten();
    shared.map(|room| room / ranks).chain(unmapped).min().unwrap_or(u64::MAX)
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
        let stat = read_to_string(folder.join("memory.stat")).unwrap_or_default();
        // Version 1 says here what the parents allow, which a container cannot see.
        let inherited = field(&stat, "hierarchical_memory_limit");
        let limits = self.limits.iter().filter_map(number).chain(inherited);
        let limit = limits.min().filter(|&limit| limit < 1 << 62)?;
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
        share(files, address_space, 1)
    }

    fn share(files: &[(&str, &str)], address_space: Option<u64>, ranks: u64) -> u64 {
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
        room_under(root.path(), address_space, ranks)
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
        assert_eq!(share(&container, None, 4), 500);
    }

    #[test]
    fn the_limit_of_a_hidden_parent_counts() {
        let container = [
            ("proc/self/cgroup", "4:memory:/pod/a\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "1000\n"),
            ("sys/fs/cgroup/memory/memory.stat", "hierarchical_memory_limit 5000\n"),
        ];
        assert_eq!(room(&container, None), 4000);
    }

    #[test]
    fn ranks_share_memory_but_no_address_space() {
        assert_eq!(share(&[], None, 4), 25_600);
        assert_eq!(share(&[], Some(10_000), 4), 10_000 - 4096);
        let count = |set: &[(&str, &str)]| {
            ranks(|name| set.iter().find(|(it, _)| *it == name).map(|(_, value)| value.to_string()))
        };
        assert_eq!(count(&[("SLURM_STEP_TASKS_PER_NODE", "1(x16)"), ("LOCAL_WORLD_SIZE", "8")]), 8);
        assert_eq!(count(&[("SLURM_STEP_TASKS_PER_NODE", "3,4(x20),2")]), 4);
        assert_eq!(count(&[("LOCAL_WORLD_SIZE", "0"), ("MPI_LOCALNRANKS", "many")]), 1);
    }
}
