//! The CPUs and memory that this process may use, and the operator's choice among those CPUs.

use std::num::NonZeroUsize;
use std::path::Path;
use std::str::FromStr;
use std::{fs, io, thread};

use rustix::thread::{CpuSet, sched_getaffinity};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::ConfigError;
use super::values::{ValueError, unquoted};

pub(super) struct Machine {
    /// The affinity mask, in ascending order.
    pub allowed_cpus: Vec<usize>,
    /// How many of those the cgroup's quota can keep busy.
    pub cores: usize,
    /// RAM or the cgroup's limit, whichever is less.
    pub memory_bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum CpuChoice {
    First(NonZeroUsize),
    Listed(CpuList),
}

impl Machine {
    /// The mask is the calling thread's, so this must not run on a pinned one.
    pub fn detect() -> io::Result<Self> {
        let mask = sched_getaffinity(None)?;
        let allowed_cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect();
        let cores = thread::available_parallelism()?.get().min(allowed_cpus.len());
        let system = rustix::system::sysinfo();
        let ram = system.totalram as u64 * u64::from(system.mem_unit);
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let limit = cgroup_memory_limit(&groups, Path::new("/sys/fs/cgroup"));
        Ok(Self { allowed_cpus, cores, memory_bytes: limit.unwrap_or(ram).min(ram) })
    }

    pub fn cpus(&self, choice: Option<&CpuChoice>) -> Result<Vec<usize>, ConfigError> {
        let wanted = match choice {
            None => self.cores,
            Some(CpuChoice::First(count)) => count.get(),
            Some(CpuChoice::Listed(CpuList(cpus))) => {
                return match cpus.iter().find(|cpu| !self.allowed_cpus.contains(cpu)) {
                    None => Ok(cpus.clone()),
                    Some(&cpu) => {
                        Err(ConfigError::ForbiddenCpu { cpu, allowed: self.allowed_cpus.clone() })
                    }
                };
            }
        };
        if wanted > self.cores {
            return Err(ConfigError::TooManyCores { wanted, available: self.cores });
        }
        Ok(self.allowed_cpus[..wanted].to_vec())
    }
}

/// The lowest limit on the process's own cgroup or any above it, such as a systemd slice.
fn cgroup_memory_limit(groups: &str, mount: &Path) -> Option<u64> {
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        (Path::new(group.trim_start_matches('/')).ancestors())
            .filter_map(|group| fs::read_to_string(root.join(group).join(file)).ok())
            .filter_map(|text| text.trim().parse::<u64>().ok())
            .min()
    });
    limits.min()
}

/// Distinct CPU numbers in the order given, written as `2-5,8`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct CpuList(Vec<usize>);

impl FromStr for CpuList {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let number = |text: &str| text.trim().parse().ok().filter(|&cpu| cpu < CpuSet::MAX_CPU);
        let mut cpus = Vec::new();
        for part in text.split(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last) = (number(first).zip(number(last)))
                .filter(|(first, last)| first <= last)
                .ok_or_else(|| ValueError::expected("CPU numbers below 1024, such as 2-5,8"))?;
            for cpu in first..=last {
                if cpus.contains(&cpu) {
                    return Err(ValueError(format!("each CPU once, but {cpu} is there twice")));
                }
                cpus.push(cpu);
            }
        }
        Ok(Self(cpus))
    }
}

impl<'de> Deserialize<'de> for CpuList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(deserializer)? {
            toml::Value::Array(items) => Vec::from_iter(items.into_iter().map(unquoted)).join(","),
            other => unquoted(other),
        };
        text.parse().map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_list_takes_ranges_and_refuses_nonsense() {
        assert_eq!("8, 2 - 4".parse(), Ok(CpuList(vec![8, 2, 3, 4])));
        for text in ["", "1,", "5-2", "-1", "a", "0-99999999999", "1,0-2"] {
            assert!(text.parse::<CpuList>().is_err(), "{text}");
        }
    }

    #[test]
    fn memory_limit_is_the_lowest_up_the_cgroup_tree() {
        let mount = tempfile::tempdir().unwrap();
        let files = [
            ("slice/unit/memory.max", "max\n"),
            ("slice/memory.max", "1000\n"),
            ("memory.max", "2000\n"),
            ("memory/memory.limit_in_bytes", "3000\n"),
        ];
        for (file, text) in files {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let limit = |groups| cgroup_memory_limit(groups, mount.path());
        assert_eq!(limit("0::/slice/unit\n"), Some(1000));
        assert_eq!(limit("0::/\n"), Some(2000));
        assert_eq!(limit("5:cpu,cpuacct:/slice\n4:memory:/docker/abc\n"), Some(3000));
        assert_eq!(limit(""), None);
    }
}
